#include "program_file.h"

#include <stdexcept>

namespace eightfold {
namespace {

constexpr char kMagic[8] = {'\x89', 'E', '8', '\r', '\n', '\x1a', '\n', '\0'};
constexpr uint64_t kVersion = 1;

struct Header {
  char magic[8];
  uint64_t version;
  std::array<uint64_t, 2> checksum;
  uint64_t file_bytes, directory_bytes;
};
static_assert(sizeof(Header) == kHeaderBytes && offsetof(Header, checksum) == kChecksumAt);

[[noreturn]] void refuse(const std::string& why) { throw std::invalid_argument(why); }

[[noreturn]] void damaged(const std::string& how) {
  refuse("it is damaged: " + how + ". Copy or write it again.");
}

Header checked_header(const uint8_t* data, size_t size) {
  Header header{};
  std::copy_n(data, std::min(size, sizeof header), reinterpret_cast<uint8_t*>(&header));
  if (std::memcmp(header.magic, kMagic, std::min(size, sizeof kMagic)) != 0) {
    refuse("it is not an .e8 file. Make one with `eightfold convert MODEL model.e8`.");
  }
  if (header.version > kVersion) {
    refuse("it was written by a newer eightfold (format version " + std::to_string(header.version) +
           "; this one reads up to " + std::to_string(kVersion) + "). Upgrade eightfold.");
  }
  if (size < sizeof header || size < header.file_bytes) {
    refuse("it is cut off after " + std::to_string(size) + " bytes. Copy or write it again.");
  }
  if (header.version == 0 || size > header.file_bytes || size % 4 != 0 ||
      header.directory_bytes > size - sizeof header || header.directory_bytes % 4 != 0) {
    damaged("its header does not fit it");
  }
  if (checksum(data, size) != header.checksum) damaged("its checksum is wrong");
  return header;
}

// Hands out the directory's items in turn, and nothing from outside the file.
class Directory {
 public:
  Directory(const uint8_t* data, const Header& header)
      : next_(data + sizeof header),
        arrays_(next_ + header.directory_bytes),
        array_bytes_(data + header.file_bytes - arrays_) {}

  int number() {
    int32_t value;
    std::memcpy(&value, take(4), 4);
    return value;
  }

  template <class Read>
  auto list(Read read) {
    std::vector<decltype(read())> items;
    for (int64_t left = count(); left > 0; --left) items.push_back(read());
    return items;
  }

  std::vector<int> numbers() {
    return list([&] { return number(); });
  }

  Node node() {
    Node node{text(), text(), numbers(), number(), {}};
    for (int64_t left = count(); left > 0; --left) {
      Field& field = node.fields[text()];
      const int64_t type = count(), size = count(), offset = count();
      if (type > int(Type::kFloat) || offset % 4 != 0 ||
          size * size_of(Type(type)) > array_bytes_ - offset) {
        damaged("an array lies outside it");
      }
      field = {Type(type), arrays_ + offset, size};
    }
    return node;
  }

 private:
  const uint8_t* take(int64_t bytes) {
    if (bytes > arrays_ - next_) damaged("its directory ends early");
    return (next_ += bytes) - bytes;
  }

  int64_t count() {
    const int value = number();
    if (value < 0) damaged("a count is negative");
    return value;
  }

  std::string text() {
    const int64_t size = count();
    const uint8_t* letters = take(round_up(size, 4));
    return {letters, letters + size};
  }

  const uint8_t *next_, *const arrays_;  // which follow the directory
  const int64_t array_bytes_;
};

std::vector<Port> ports_in(const std::vector<Node>& notes, const std::string& kind,
                           const Program& program, const std::vector<int>& tensors) {
  constexpr int kFloat = 1, kElementBytes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1};
  std::vector<Port> ports;
  for (const Node& note : notes) {
    if (note.kind != kind) continue;
    note.require(ports.size() < tensors.size(), "a tensor");
    const Tensor& tensor = program.tensors[tensors[ports.size()]];
    const int type = note.integer("type", 1, std::size(kElementBytes) - 1);
    const int32_t* sizes = note.integers("shape", note.size("shape"));
    const std::vector<int64_t> shape(sizes, sizes + note.size("shape"));
    int64_t bytes = kElementBytes[type];
    for (int64_t size : shape) bytes = std::clamp<int64_t>(bytes * size, 0, 2 * kMostBytes);
    note.require(bytes == tensor.elements() * size_of(tensor.type) &&
                     (type == kFloat) == (tensor.type == Type::kFloat),
                 "the type and size of its tensor");
    ports.push_back({note.name, type, shape, size_t(bytes), note.real("scale"),
                     note.integer("zero_point", INT32_MIN, INT32_MAX)});
  }
  if (ports.size() != tensors.size()) refuse("an " + kind + " has no name");
  return ports;
}

}  // namespace

// In four interleaved lanes, so that it is as fast as memory.
std::array<uint64_t, 2> checksum(const uint8_t* file, size_t size) {
  const uint8_t *at = file + kCheckedFrom, *const end = file + size;
  const auto word = [](const uint8_t* from) {
    uint32_t value;
    std::memcpy(&value, from, 4);
    return value;
  };
  uint64_t sums[4] = {}, totals[4] = {}, sum = 0, total = 0;
  for (; end - at >= 16; at += 16) {
    for (int lane = 0; lane < 4; ++lane) totals[lane] += sums[lane] += word(at + 4 * lane);
  }
  for (int lane = 0; lane < 4; ++lane) {
    sum += sums[lane];
    total += 4 * totals[lane] - lane * sums[lane];
  }
  for (; end - at >= 4; at += 4) total += sum += word(at);
  return {sum, total};
}

ProgramFile::ProgramFile(const char* utf8_path) : mapped_(std::in_place, utf8_path) {
  read(mapped_->data(), mapped_->size());
}

ProgramFile::ProgramFile(const void* data, size_t size) {
  if (reinterpret_cast<uintptr_t>(data) % 4 != 0) refuse("its address is no multiple of 4");
  read(static_cast<const uint8_t*>(data), size);
}

void ProgramFile::read(const uint8_t* data, size_t size) {
  Directory in(data, checked_header(data, size));
  program.tensors = in.list([&] {
    return Tensor{Type(in.number()), in.number(), in.number(), in.number(), in.number()};
  });
  program.inputs = in.numbers();
  program.outputs = in.numbers();
  program.nodes = in.list([&] { return in.node(); });
  notes = in.list([&] { return in.node(); });
  try {
    program.validate();
    inputs = ports_in(notes, "input", program, program.inputs);
    outputs = ports_in(notes, "output", program, program.outputs);
  } catch (const std::invalid_argument& error) {
    damaged(error.what());
  }
}

std::unique_ptr<Executable> ProgramFile::load(const Kernels& kernels,
                                              std::shared_ptr<ThreadPool> pool) const {
  constexpr int64_t kWorthReleasingBytes = 16 << 10;
  const auto release = [&](const Node& node) {
    for (const auto& [key, field] : node.fields) {
      const int64_t bytes = field.size * size_of(field.type);
      if (mapped_ && bytes >= kWorthReleasingBytes) mapped_->release(field.data, bytes);
    }
  };
  try {
    return std::make_unique<Executable>(program, kernels, std::move(pool), nullptr, release);
  } catch (const std::invalid_argument& error) {
    damaged(error.what());
  }
}

}  // namespace eightfold
