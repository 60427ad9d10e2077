#include "executable.h"

#include <chrono>
#include <numeric>

namespace eightfold {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

struct Executable::Workspace {
  Block block;
  std::vector<uint8_t*> tensors;
  std::vector<std::vector<View>> inputs;  // room for each thread's views
  std::atomic<const Step*> failed{nullptr};
};

Executable::Executable(Program program, const Kernels& kernels, std::shared_ptr<ThreadPool> pool,
                       std::shared_ptr<SharedWeights> shared, const AfterPacking& after_packing)
    : program_(std::move(program)), shared_(std::move(shared)), pool_(std::move(pool)) {
  program_.validate();
  values_ = take_values(program_, constants_, after_packing);
  std::unique_lock<std::mutex> lock;
  if (shared_) lock = std::unique_lock(shared_->building, std::try_to_lock);
  layers_ =
      make_layers(program_, kernels, constants_, lock ? shared_.get() : nullptr, after_packing);
  stages_ = schedule(program_, layers_, pool_->threads());
  arena_ = plan_arena(program_, layers_, stages_);
  program_.nodes.clear();
}

Executable::~Executable() {
  for (auto& slot : idle_) delete slot.load();
}

std::unique_ptr<Executable::Workspace> Executable::take_workspace() const {
  for (auto& slot : idle_) {
    if (Workspace* found = slot.exchange(nullptr)) return std::unique_ptr<Workspace>(found);
  }
  const int threads = pool_->threads();
  Block block(arena_.thread_offset + threads * arena_.thread_bytes + arena_.spare_bytes);
  std::vector<uint8_t*> tensors;
  for (const Region& region : arena_.tensors) {
    const auto* values = reinterpret_cast<const uint8_t*>(values_[tensors.size()]);
    tensors.push_back(values ? const_cast<uint8_t*>(values)
                             : block.open(region.offset, region.size));
  }
  size_t most_inputs = 0;
  for (const Layer& layer : layers_) most_inputs = std::max(most_inputs, layer.inputs.size());
  // The spare views keep two threads' views off one cache line.
  std::vector<std::vector<View>> inputs(threads, std::vector<View>(most_inputs + 2));
  return std::unique_ptr<Workspace>(new Workspace{std::move(block), tensors, inputs});
}

void Executable::put_back(std::unique_ptr<Workspace> workspace) const {
  for (auto& slot : idle_) {
    Workspace* empty = nullptr;
    if (slot.compare_exchange_strong(empty, workspace.get())) return void(workspace.release());
  }
}

void Executable::run_calls(Workspace& workspace, const Stage& stage, int thread, int image,
                           double* seconds) const noexcept {
  const auto own = [&](const Region& region) {
    const int64_t start = arena_.thread_offset + thread * arena_.thread_bytes;
    return workspace.block.open(start + region.offset, region.size);
  };
  const auto view = [&](int tensor, bool whole_batch) {
    View found{program_.tensors[tensor], workspace.tensors[tensor]};
    // A float tensor may have been reshaped, so its own count of images means nothing.
    if (image > 0 && !arena_.holds_one_image[tensor]) {
      found.data += image * (found.images * found.image_bytes() / stage.images);
    }
    if (whole_batch) found.height *= found.images;
    return found;
  };
  View* inputs = workspace.inputs[thread].data();
  int first_rows[kMostStageLayers] = {};

  for (const Call& call : stage.calls[thread]) {
    const double start = seconds ? now() : 0;
    const Layer& layer = layers_[call.layer];
    const bool whole_batch = layer.step->whole_batch;
    const int position = call.layer - stage.layers.begin;
    for (size_t i = 0; i < layer.inputs.size(); ++i) inputs[i] = view(layer.inputs[i], whole_batch);
    if (position > 0) {
      inputs[0].data = own(arena_.strips[call.layer - 1]);
      inputs[0].first_row = first_rows[position - 1];
    }
    View output = view(layer.output, whole_batch);
    if (call.layer + 1 < stage.layers.end) {
      output.data = own(arena_.strips[call.layer]);
      output.first_row = first_rows[position] = call.first_row;
      if (call.kept > 0) {
        std::memmove(output.data, output.data + call.dropped * output.row_bytes(),
                     call.kept * output.row_bytes());
      }
    }
    layer.step->run(
        {inputs, output, call.rows, call.blocks, own(arena_.scratch), &workspace.failed});
    if (seconds) seconds[position] += now() - start;
  }
}

void Executable::run_stage(Workspace& workspace, ThreadPool::Lease& workers, const Stage& stage,
                           Range images, double* seconds) const {
  const double start = seconds ? now() : 0;
  double shares[kMostStageLayers] = {};
  const auto work = [&](int thread) {
    if (size_t(thread) >= stage.calls.size()) return;
    for (int image = images.begin; image < images.end; ++image) {
      run_calls(workspace, stage, thread, image, seconds && thread == 0 ? shares : nullptr);
    }
  };
  stage.calls.size() == 1 ? work(0) : workers.each(work);
  if (!seconds) return;
  // The first thread's own times say how to divide the stage's among its layers.
  const double busy = std::accumulate(shares, shares + stage.layers.size(), 1e-12);
  const double elapsed = now() - start;
  for (int i = 0; i < stage.layers.size(); ++i) {
    seconds[stage.layers.begin + i] += elapsed * shares[i] / busy;
  }
}

void Executable::prepare() const {
  put_back(take_workspace());
  ThreadPool::Lease(*pool_).each([](int) {});
}

const Layer* Executable::run(const void* const* inputs, void* const* outputs,
                             double* seconds) const {
  std::unique_ptr<Workspace> workspace = take_workspace();
  for (size_t i = 0; i < program_.inputs.size(); ++i) {
    workspace->tensors[program_.inputs[i]] = static_cast<uint8_t*>(const_cast<void*>(inputs[i]));
  }
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    workspace->tensors[program_.outputs[i]] = static_cast<uint8_t*>(outputs[i]);
  }

  ThreadPool::Lease workers(*pool_);
  for (size_t first = 0; first < stages_.size(); first = stages_[first].pass.end) {
    const Stage& head = stages_[first];
    const int at_once = head.pass.size() > 1 ? 1 : head.images;
    for (int image = 0; image < head.images; image += at_once) {
      for (int i = head.pass.begin; i < head.pass.end && !workspace->failed; ++i) {
        run_stage(*workspace, workers, stages_[i], {image, image + at_once}, seconds);
      }
    }
  }

  const Step* failed = workspace->failed.exchange(nullptr);
  put_back(std::move(workspace));
  const auto is_it = [&](const Layer& layer) { return layer.step.get() == failed; };
  return failed ? &*std::find_if(layers_.begin(), layers_.end(), is_it) : nullptr;
}

double measure_roofline(const Kernels& kernels) {
  constexpr int kWeightBytes = 24 << 10, kTiles = 256, kAttempts = 40;
  const int channels = kernels.tile_vectors * kernels.lanes, pixels = kTiles * kernels.tile_pixels;
  // Sums as long as the first cache allows. A matrix unit needs longer ones, from the second.
  const int terms = kernels.convolve_tiles ? 768 : kWeightBytes / (8 * channels) * 2;
  Constants memory;
  // Written, since untouched pages are all one page, whose lines would evict each other.
  const auto filled = [&](auto value, int count) { return memory.copy(std::vector(count, value)); };
  Panel panel{filled(int8_t{1}, terms * channels * 4), filled(int32_t{0}, terms),
              filled(int32_t{0}, channels), terms, kernels.tile_vectors};
  panel.couples = kernels.needs_pair_rule ? terms / 2 : 0;
  const uint8_t* input = filled(uint8_t{1}, kOverRead);
  const int32_t* zeros = filled(int32_t{0}, pixels);
  const std::vector<PixelTile> tiles(pixels / kTileRows, {0, (1 << kTileRows) - 1});
  Output output{};
  output.data = memory.allocate<uint8_t>(channels * 4);
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double start = now();
    if (kernels.convolve_tiles) {
      kernels.convolve_tiles(
          {input, 0, tiles.data(), pixels, &panel, 1, kTileRowBytes / 4, output, false});
    } else {
      kernels.convolve({input, zeros, zeros, pixels, panel, output, panel.weights, 0});
    }
    best = std::max(best, 4.0 * terms * channels * pixels / (now() - start));
  }
  return best;
}

}  // namespace eightfold
