// Holds the C API to its header, on recordings of tests/support/replay.py. Usage: api FILE...
#include <eightfold.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "recording.h"

#define CHECK(condition) ((condition) ? void() : fail(#condition, __LINE__))

namespace {

std::atomic<long> allocations{0};
std::string subject;

#ifdef _WIN32
void* allocate_aligned(size_t step, size_t size) { return _aligned_malloc(size, step); }
void free_aligned(void* memory) { _aligned_free(memory); }
#else
void* allocate_aligned(size_t step, size_t size) { return std::aligned_alloc(step, size); }
void free_aligned(void* memory) { std::free(memory); }
#endif

void fail(const char* condition, int line) {
  std::printf("%s, line %d: %s does not hold (%s)\n", subject.c_str(), line, condition,
              e8_last_error());
  std::exit(1);
}

bool error_says(const char* words) { return std::strstr(e8_last_error(), words); }

bool reproduces(e8_model* model, const Recording& recording) {
  const Buffers made = recording.blank_outputs();
  return e8_run(model, recording.inputs.pointers.data(), made.pointers.data()) == 0 &&
         made.held == recording.outputs.held;
}

void check_description(const e8_model* model, const Recording& recording) {
  const int inputs = e8_input_count(model), outputs = e8_output_count(model);
  CHECK(inputs == int(recording.inputs.held.size()) &&
        outputs == int(recording.outputs.held.size()));
  for (int i = 0; i < inputs; ++i)
    CHECK(e8_input(model, i)->bytes == recording.inputs.held[i].size());
  for (int i = 0; i < outputs; ++i)
    CHECK(e8_output(model, i)->bytes == recording.outputs.held[i].size());
  CHECK(!e8_input(model, inputs) && !e8_output(model, -1) && !e8_metadata(model, "no such key"));
}

// Not even in the first run, which is when threads and their memory could be put off to.
void check_nothing_is_allocated(const Recording& recording, int threads) {
  const long at_start = allocations;
  e8_model* model = e8_open(recording.path.c_str(), threads);
  CHECK(model && allocations > at_start);
  check_description(model, recording);
  const Buffers made = recording.blank_outputs();
  const long before = allocations;
  CHECK(e8_run(model, recording.inputs.pointers.data(), made.pointers.data()) == 0);
  CHECK(allocations == before && made.held == recording.outputs.held);
  e8_close(model);
}

void check_two_at_once(const Recording& first, const Recording& second) {
  const auto use = [](const Recording* recording) {
    CHECK(!*e8_last_error());
    Bytes file = read_file(recording->path);
    e8_model* model = e8_open_memory(file.data(), file.size(), 2);
    file = {};
    for (int i = 0; i < 3; ++i) CHECK(reproduces(model, *recording));
    CHECK(!e8_open((recording->path + "?").c_str(), 1) && error_says(recording->path.c_str()));
    e8_close(model);
  };
  std::thread one(use, &first), other(use, &second);
  one.join(), other.join();
}

void check_refusals(const Recording& recording) {
  const Bytes whole = read_file(recording.path);
  const auto refuses = [](const Bytes& file, const char* words) {
    return !e8_open_memory(file.data(), file.size(), 1) && error_says(words);
  };
  for (size_t at = 1; at < whole.size(); at += 1 + at / 8) {
    CHECK(refuses(Bytes(whole.begin(), whole.begin() + at), "cut off"));
    Bytes changed = whole;
    changed[at] ^= char(2 << at % 7);
    CHECK(refuses(changed, at < 8 ? "not an .e8 file" : at < 16 ? "newer" : "it is"));
  }
  const char* path = recording.path.c_str();
  CHECK(!e8_open(path, 0) && error_says("threads"));
  CHECK(!e8_open(nullptr, 1) && !e8_open(".", 1) && error_says("cannot be opened"));
  e8_model* model = e8_open(path, 1);
  CHECK(e8_run(model, recording.inputs.pointers.data(), nullptr) != 0 && error_says("NULL"));
  CHECK(e8_run(nullptr, nullptr, nullptr) != 0 && reproduces(model, recording));
  e8_close(model);
  e8_close(nullptr);
}

}  // namespace

// The library takes its memory from these, and its pages only in a call that has used them.
void* operator new(size_t size) { return ++allocations, std::malloc(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  const auto step = size_t(alignment);
  return ++allocations, allocate_aligned(step, (size + step - 1) / step * step);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { free_aligned(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { free_aligned(memory); }

int main(int count, char** arguments) {
  CHECK(count > 2);
  for (int i = 1; i < count; ++i) {
    const Recording recording(subject = arguments[i]);
    if (i == 1) check_refusals(recording);
    for (int threads : {1, 3}) check_nothing_is_allocated(recording, threads);
    check_two_at_once(recording, Recording(arguments[i % (count - 1) + 1]));
  }
  std::printf("the C API holds on %d programs\n", count - 1);
}
