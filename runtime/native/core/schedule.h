// Decides which thread computes which rows and channels of which layer, and in what order.
#pragma once

#include "layers.h"

namespace eightfold {

constexpr int kMostStageLayers = 8;

// One call of a step.
struct Call {
  int layer;
  Range rows, blocks;
  // If the layer's output lives in a strip buffer: the buffer then starts at `first_row`, after
  // `kept` rows from `dropped` rows down have been moved to its start.
  int first_row = 0, dropped = 0, kept = 0;
};

// Layers that run between two barriers. Where there are several, each but the last writes to a
// strip buffer of the thread's own, which the next one reads while it is still in the cache.
struct Stage {
  Range layers;
  std::vector<std::vector<Call>> calls;  // for each thread that takes part
  std::vector<int> strip_rows;           // the height of each strip buffer
  int images = 1;                        // times that its calls are made
  // Each image goes through all the stages of a pass before the next starts, to stay in the cache.
  Range pass{};
};

std::vector<Stage> schedule(const Program& program, const std::vector<Layer>& layers, int threads);

}  // namespace eightfold
