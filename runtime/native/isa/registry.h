#pragma once

#include <string>
#include <vector>

#include "../kernels/kernels.h"

namespace eightfold {

// The instruction sets that this CPU can run, fastest first.
std::vector<std::string> available_isas();

// Throws std::invalid_argument unless `isa` is available.
const Kernels& kernels_for(const std::string& isa);

}  // namespace eightfold
