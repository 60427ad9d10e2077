// Runs the .e8 files that tests/support/replay.py wrote, and compares with the reference's bytes.
// Usage: replay [--isa NAME]... [--damage COUNT] FILE...
// Without --isa, every instruction set that the CPU has. --damage also tries that many altered
// copies of each, which must be refused or run without a fault.
#include <cstdio>
#include <future>
#include <list>
#include <random>

#include "damage.h"
#include "isa/registry.h"

namespace eightfold {
namespace {

// On one thread; then on three, from two callers at once.
bool passes(const ProgramFile& file, const Recording& recording, const std::string& isa) {
  const auto alone = file.load(kernels_for(isa), std::make_shared<ThreadPool>(1));
  const auto shared = file.load(kernels_for(isa), std::make_shared<ThreadPool>(3));
  const auto reproduces = [&](const Executable* executable) {
    const Buffers made = recording.blank_outputs();
    return !executable->run(recording.inputs.pointers.data(), made.pointers.data()) &&
           made.held == recording.outputs.held;
  };
  auto other = std::async(std::launch::async, reproduces, shared.get());
  const bool own = reproduces(shared.get());
  return other.get() && own && reproduces(alone.get());
}

void alter(int& value, std::mt19937& random) {
  const int64_t old = value,
                choices[] = {0,       -1,      1,        2,       old - 1,   old + 1,
                             old / 2, 2 * old, old + 17, 1 << 30, INT32_MAX, INT32_MIN};
  value = int(choices[random() % std::size(choices)]);
}

// Changes one word of the directory, and mends the checksum.
Bytes damaged_copy(Bytes file, std::mt19937& random) {
  uint64_t directory_bytes;
  std::memcpy(&directory_bytes, &file[kHeaderBytes - 8], 8);
  char* word = &file[kHeaderBytes - 8 + 4 * (random() % (directory_bytes / 4 + 2))];
  alter(*reinterpret_cast<int*>(word), random);
  reseal(file);
  return file;
}

// Changes one size, tensor number, or integer of a field.
void damage(Program& program, std::list<std::vector<int32_t>>& kept, std::mt19937& random) {
  const auto pick = [&](auto& items) -> auto& {
    return *std::next(std::begin(items), random() % std::size(items));
  };
  Node& node = pick(program.nodes);
  Tensor& tensor =
      program.tensors.at(random() % 2 && !node.inputs.empty() ? pick(node.inputs) : node.output);
  int* sizes[] = {&tensor.images, &tensor.height, &tensor.width, &tensor.channels};
  const unsigned kind = random() % 10;
  if (kind < 3) return alter(*pick(sizes), random);
  if (kind == 3) return void(tensor.type = Type(random() % 5));
  if (kind == 4 && !node.inputs.empty()) return alter(pick(node.inputs), random);
  if (kind == 5) return node.inputs.resize(random() % 4);
  if (node.fields.empty()) return;
  Field& field = pick(node.fields).second;
  if (field.type != Type::kInt32 || field.size == 0) return void(field.size /= 2);
  const auto* values = static_cast<const int32_t*>(field.data);
  alter(pick(kept.emplace_back(values, values + field.size)), random);
  field.data = kept.back().data();
}

bool is_refused_when_damaged(const Bytes& bytes, const std::string& isa, std::mt19937& random) {
  const bool in_directory = random() % 3 == 0;
  const Bytes copy = in_directory ? damaged_copy(bytes, random) : bytes;
  try {
    ProgramFile file(copy.data(), copy.size());
    std::list<std::vector<int32_t>> kept;
    if (!in_directory) damage(file.program, kept, random);
    run_if_quick(*file.load(kernels_for(isa), std::make_shared<ThreadPool>(1 + random() % 3)));
    return false;
  } catch (const std::invalid_argument&) {
    return true;
  }
}

}  // namespace
}  // namespace eightfold

int main(int count, char** arguments) {
  using namespace eightfold;
  std::vector<std::string> isas, paths;
  int damages = 0;
  for (int i = 1; i < count; ++i) {
    const std::string argument = arguments[i];
    if (argument == "--isa" && i + 1 < count) {
      isas.push_back(arguments[++i]);
    } else if (argument == "--damage" && i + 1 < count) {
      damages = std::stoi(arguments[++i]);
    } else {
      paths.push_back(argument);
    }
  }
  if (isas.empty()) isas = available_isas();

  int failures = 0, refusals = 0;
  std::mt19937 random;
  for (const std::string& path : paths) {
    const Recording recording(path);
    const ProgramFile file(path.c_str());
    for (const std::string& isa : isas) {
      if (passes(file, recording, isa)) continue;
      std::printf("%s differs from the reference on %s\n", path.c_str(), isa.c_str());
      ++failures;
    }
    const Bytes bytes = read_file(path);
    for (int i = 0; i < damages; ++i)
      refusals += is_refused_when_damaged(bytes, isas[i % isas.size()], random);
  }
  std::printf("%zu programs, %d failures, on:", paths.size(), failures);
  for (const std::string& isa : isas) std::printf(" %s", isa.c_str());
  std::printf("\n");
  if (damages) std::printf("%zu damaged copies, %d refused\n", damages * paths.size(), refusals);
  return failures > 0 || paths.empty();
}
