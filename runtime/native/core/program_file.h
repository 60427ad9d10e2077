// Reads an .e8 file. runtime/program_file.py writes it, and docs/library.md describes it.
#pragma once

#include <optional>

#include "executable.h"
#include "system.h"

namespace eightfold {

constexpr size_t kHeaderBytes = 48, kChecksumAt = 16, kCheckedFrom = 32;

// The sum of the 32-bit words from kCheckedFrom on, and the sum of its running totals.
std::array<uint64_t, 2> checksum(const uint8_t* file, size_t size);

// An input or an output, as its model has it.
struct Port {
  std::string name;
  int type;  // ONNX's number for it
  std::vector<int64_t> shape;
  size_t bytes;
  float scale;
  int zero_point;
};

// Everything here throws a std::exception that says what is wrong with the file.
class ProgramFile {
 public:
  explicit ProgramFile(const char* utf8_path);
  ProgramFile(const void* data, size_t size);  // which must outlive it

  // The result needs the file no longer.
  std::unique_ptr<Executable> load(const Kernels& kernels, std::shared_ptr<ThreadPool> pool) const;

  Program program;
  std::vector<Node> notes;
  std::vector<Port> inputs, outputs;

 private:
  void read(const uint8_t* data, size_t size);

  std::optional<MappedFile> mapped_;
};

}  // namespace eightfold
