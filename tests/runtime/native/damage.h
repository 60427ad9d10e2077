// What the replay tester and the fuzzers do with a program that may be malformed.
#pragma once

#include "core/program_file.h"
#include "recording.h"

namespace eightfold {

// Gives a file the size and the checksum of what it now holds.
inline void reseal(Bytes& file) {
  if (file.size() < kHeaderBytes) return;
  const uint64_t size = file.size();
  std::memcpy(&file[kCheckedFrom], &size, sizeof size);
  const auto sums = checksum(reinterpret_cast<const uint8_t*>(file.data()), size);
  std::memcpy(&file[kChecksumAt], &sums, sizeof sums);
}

// A larger program has been planned, which is where sizes are checked, but is not run.
inline void run_if_quick(const Executable& executable) {
  constexpr int64_t kMostElements = 1 << 20, kMostWork = 1 << 26;
  const Program& program = executable.program();
  for (const Layer& layer : executable.layers()) {
    const Step& step = *layer.step;
    const int images = program.tensors[layer.output].images;
    if (step.macs + step.effort > kMostWork / images || step.scratch_bytes > kMostWork) return;
  }
  for (const Tensor& tensor : program.tensors) {
    if (tensor.elements() > kMostElements) return;
  }
  const auto zeros = [&](const std::vector<int>& numbers) {
    Buffers buffers;
    for (int n : numbers) {
      buffers.add(Bytes(program.tensors[n].elements() * size_of(program.tensors[n].type)));
    }
    return buffers;
  };
  (void)executable.run(zeros(program.inputs).pointers.data(),
                       zeros(program.outputs).pointers.data());
}

}  // namespace eightfold
