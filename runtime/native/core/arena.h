// Lays every activation and working buffer of a run out in one block.
#pragma once

#include "schedule.h"

namespace eightfold {

struct Region {
  int64_t offset = 0, size = 0;
};

struct Arena {
  // Empty for an input, an output, a float constant, and a tensor that lives in strips.
  std::vector<Region> tensors;
  std::vector<bool> holds_one_image;  // it lives within a pass, so each image takes the same place
  // Each thread has these to itself, at `thread_offset` plus a multiple of `thread_bytes`.
  Region scratch;
  std::vector<Region> strips;  // by layer
  int64_t thread_offset = 0, thread_bytes = 0;
  int64_t spare_bytes = 0;  // at the end, for stray reads
};

Arena plan_arena(const Program& program, const std::vector<Layer>& layers,
                 const std::vector<Stage>& stages);

}  // namespace eightfold
