#pragma once

#include <string>
#include <vector>

#include "../kernels/float_kernels.h"
#include "../kernels/kernels.h"

namespace eightfold {

// The instruction sets that this CPU can run, fastest first.
std::vector<std::string> available_isas();

// Throws std::invalid_argument unless `isa` is available.
const Kernels& kernels_for(const std::string& isa);

// Those whose vectors are as wide as these kernels', so that the CPU has them too.
const FloatKernels& floats_beside(const Kernels& kernels);

}  // namespace eightfold
