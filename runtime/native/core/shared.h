// Weights that a model's executables for several input sizes pack only once.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "../kernels/kernels.h"
#include "memory.h"

namespace eightfold {

// They must all use one instruction set.
struct SharedWeights {
  // A node's field "serial", then every size that the packing depends on.
  using Key = std::array<int64_t, 6>;

  std::mutex building;  // only ever tried, since a fork could leave it held
  Constants memory;
  std::map<Key, std::vector<Panel>> panels;
  std::map<Key, const uint8_t*> tables;
};

}  // namespace eightfold
