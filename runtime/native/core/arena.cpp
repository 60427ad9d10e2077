#include "arena.h"

namespace eightfold {
namespace {

int64_t end_of(const Region& region) {
  return region.offset + round_up(region.size, kCacheLine) + kGuardBytes;
}

// The lowest gap that fits: memory that was just in use is the likeliest to be in the cache.
Region first_fit(std::vector<Region> taken, int64_t size) {
  std::sort(taken.begin(), taken.end(), [](auto a, auto b) { return a.offset < b.offset; });
  Region found{0, size};
  for (const Region& region : taken) {
    if (end_of(found) > region.offset) found.offset = std::max(found.offset, end_of(region));
  }
  return found;
}

// A residual's memory can take the output if nothing else in the stage, or after it, reads it.
bool overwrites_residual(const std::vector<Layer>& layers, const Stage& stage) {
  const Layer& last = layers[stage.layers.end - 1];
  if (!last.adds_residual) return false;
  int reads = 0;
  for (int i = stage.layers.begin; i < stage.layers.end; ++i) {
    reads += int(std::count(layers[i].inputs.begin(), layers[i].inputs.end(), last.inputs[1]));
  }
  return reads == 1;
}

void place_tensors(Arena& arena, const Program& program, const std::vector<Layer>& layers,
                   const std::vector<Stage>& stages) {
  std::vector<size_t> last_stage(program.tensors.size());
  for (size_t s = 0; s < stages.size(); ++s) {
    for (int i = stages[s].layers.begin; i < stages[s].layers.end; ++i) {
      for (int tensor : layers[i].inputs) last_stage[tensor] = s;
    }
  }
  for (int tensor : program.outputs) last_stage[tensor] = stages.size();

  // What enters or leaves a pass is in use throughout it.
  const auto output_of = [&](int s) { return layers[stages[s].layers.end - 1].output; };
  for (size_t s = 0; s < stages.size(); ++s) {
    const Tensor& t = program.tensors[output_of(s)];
    const size_t last = last_stage[output_of(s)] = std::max(last_stage[output_of(s)], s);
    const size_t end = stages[s].pass.end;
    arena.holds_one_image[output_of(s)] = last > s && last < end && !t.is_dense();
  }
  for (size_t tensor = 0; tensor < last_stage.size(); ++tensor) {
    size_t& last = last_stage[tensor];
    if (last < stages.size() && !arena.holds_one_image[tensor]) last = stages[last].pass.end - 1;
  }

  std::vector<int> alive;
  const auto place = [&](int tensor) {
    const Tensor& t = program.tensors[tensor];
    if (last_stage[tensor] == stages.size()) return;  // an output
    std::vector<Region> taken;
    for (int other : alive) taken.push_back(arena.tensors[other]);
    const int images = arena.holds_one_image[tensor] ? 1 : t.images;
    arena.tensors[tensor] = first_fit(taken, images * t.image_bytes() + kOverRead);
    arena.thread_offset = std::max(arena.thread_offset, end_of(arena.tensors[tensor]));
    alive.push_back(tensor);
  };
  for (size_t s = 0; s < stages.size(); ++s) {
    const Layer& last = layers[stages[s].layers.end - 1];
    const Range pass = stages[s].pass;
    for (int i = pass.begin; pass.size() > 1 && s == size_t(pass.begin) && i < pass.end; ++i) {
      if (!arena.holds_one_image[output_of(i)]) place(output_of(i));
    }
    if (pass.size() > 1 && !arena.holds_one_image[last.output]) {
      // It has its place already.
    } else if (overwrites_residual(layers, stages[s]) && last_stage[last.inputs[1]] == s &&
               program.tensors[last.inputs[1]].pitch == program.tensors[last.output].pitch) {
      arena.tensors[last.output] = arena.tensors[last.inputs[1]];
      alive.push_back(last.output);
    } else {
      place(last.output);
    }
    const auto dead = [&](int tensor) { return kGuardBytes == 0 && last_stage[tensor] <= s; };
    alive.erase(std::remove_if(alive.begin(), alive.end(), dead), alive.end());
  }
}

}  // namespace

Arena plan_arena(const Program& program, const std::vector<Layer>& layers,
                 const std::vector<Stage>& stages) {
  Arena arena;
  arena.tensors.resize(program.tensors.size());
  arena.holds_one_image.resize(program.tensors.size());
  place_tensors(arena, program, layers, stages);

  arena.strips.resize(layers.size());
  for (const Layer& layer : layers) {
    arena.scratch.size = std::max(arena.scratch.size, layer.step->scratch_bytes);
    arena.spare_bytes = std::max(arena.spare_bytes, layer.step->stray_bytes);
  }
  arena.thread_bytes = end_of(arena.scratch);
  for (const Stage& stage : stages) {
    int64_t offset = end_of(arena.scratch);
    for (size_t i = 0; i < stage.strip_rows.size(); ++i) {
      const int layer = stage.layers.begin + int(i);
      const int64_t row_bytes = program.tensors[layers[layer].output].row_bytes();
      arena.strips[layer] = {offset, stage.strip_rows[i] * row_bytes + kOverRead};
      offset = end_of(arena.strips[layer]);
    }
    arena.thread_bytes = std::max(arena.thread_bytes, offset);
  }
  return arena;
}

}  // namespace eightfold
