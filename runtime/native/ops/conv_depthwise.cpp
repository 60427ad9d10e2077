// Depthwise convolution as dot products. Each input row is first rewritten as quads: four
// neighbouring pixels of one channel in one lane. Outputs that start at the same place within a
// quad form a phase, and share one panel of weights, shifted to that place.
#include <map>
#include <numeric>

#include "conv.h"

namespace eightfold {
namespace {

constexpr int64_t kQuadBytes = 20 << 10;  // a strip of quads fits the first-level cache

int phases_for(int step, const Span& columns) { return step / std::gcd(step, columns.stride); }

// For each quad that a phase reads in one row, counted from its first: which tap is in each byte.
std::map<int, std::vector<std::pair<int, int>>> quads_of(int step, int phase, const Span& columns) {
  std::map<int, std::vector<std::pair<int, int>>> quads;
  for (int tap = 0, quad = 0; tap < columns.kernel; ++tap) {
    const int place = phase * columns.stride % step + tap * columns.dilation;
    if (place >= quad * step + 4) quad = place / step;
    quads[quad].emplace_back(place - quad * step, tap);
  }
  return quads;
}

// Quads that overlap by half cost twice as much to make, and save terms on narrow kernels.
int choose_step(const Window& window, const Kernels& kernels) {
  const auto cost = [&](int step) {
    const int phases = phases_for(step, window.columns);
    double terms = 0;
    for (int phase = 0; phase < phases; ++phase)
      terms += quads_of(step, phase, window.columns).size();
    const double quads = double(window.rows.stride) * window.columns.stride / step;
    return terms / phases * window.rows.kernel * (kernels.needs_pair_rule ? 2 : 1) + 3 * quads;
  };
  return cost(2) < cost(4) ? 2 : 4;
}

class DepthwiseConv : public ConvStep {
 public:
  DepthwiseConv(const Setup& setup, const Filters& filters)
      : ConvStep(setup, filters),
        step_(choose_step(window_, kernels_)),
        quads_per_row_(divide_up(extent(window_.columns, setup.output.width), step_)),
        fill_(kOverRead, input_zero_) {
    const Tensor& output = setup.output;
    kernel = "depthwise";
    cut_into_blocks(filters.count, kernels_.tile_vectors);
    const int64_t row_bytes = int64_t{quads_per_row_} * quad_bytes(0);
    const int64_t spare_rows = kQuadBytes / row_bytes - extent(window_.rows, 1);
    // A strip makes its top rows again, so it should not be much lower than the kernel.
    strip_rows_ = int(std::max<int64_t>(spare_rows / window_.rows.stride + 1,
                                        4 * extent(window_.rows, 1) / window_.rows.stride / 2 + 1));
    strip_rows_ = std::min(strip_rows_, output.height);
    scratch_bytes = extent(window_.rows, strip_rows_) * row_bytes;
    setup.require(scratch_bytes <= kMostBytes, "its padded input to fit in 1 GiB");

    const int count = phases_for(step_, window_.columns);
    phases_.resize(std::min(count, output.width));
    for (size_t p = 0; p < phases_.size(); ++p) {
      phases_[p].per_row = divide_up(output.width - int(p), count);
      phases_[p].starts.resize(kernels_.tile_vectors + 1);
      for (int y = 0; y < strip_rows_; ++y) {
        for (int x = int(p); x < output.width; x += count) {
          const int quad =
              y * window_.rows.stride * quads_per_row_ + x * window_.columns.stride / step_;
          phases_[p].places.push_back(y * output.width + x);
          for (int v = 1; v <= vectors(0); ++v) {
            phases_[p].starts[v].push_back(quad * v * kernels_.lanes * 4);
          }
        }
      }
    }
    PanelBuilder builder(setup);
    for (int block = 0; block < blocks; ++block) {
      for (size_t p = 0; p < phases_.size(); ++p) {
        phases_[p].panels.push_back(pack(builder, filters, block, int(p)));
        weight_bytes += bytes_of(phases_[p].panels.back());
      }
    }
  }

  void run(const Task& task) const noexcept override {
    const View& input = task.inputs[0];
    const int strip = divide_up(task.rows.size(), divide_up(task.rows.size(), strip_rows_));
    for (int y = task.rows.begin; y < task.rows.end; y += strip) {
      const int rows = std::min(strip, task.rows.end - y);
      const int top = y * window_.rows.stride - window_.rows.before;
      for (int block = task.blocks.begin; block < task.blocks.end; ++block) {
        const int64_t row_bytes = int64_t{quads_per_row_} * quad_bytes(block);
        for (int i = 0; i < extent(window_.rows, rows); ++i) {
          uint8_t* quads = task.scratch + i * row_bytes;
          if (top + i < 0 || top + i >= input.height) {
            std::memset(quads, kernels_.to_signed ? input_zero_ ^ 128 : input_zero_, row_bytes);
            continue;
          }
          kernels_.interleave({input.row(top + i) + first_channel(block), fill_.data(), input.pitch,
                               input.width, window_.columns.before, step_, quads_per_row_,
                               vectors(block), quads});
        }
        const Output output = output_at(task, y, block);
        for (const Phase& phase : phases_) {
          kernels_.depthwise({task.scratch, phase.starts[vectors(block)].data(),
                              phase.places.data(), rows * phase.per_row, phase.panels[block],
                              output, nullptr, 0});
        }
      }
    }
  }

 private:
  struct Phase {
    int per_row;
    std::vector<int32_t> places;
    std::vector<std::vector<int32_t>> starts;  // by the vectors in a block
    std::vector<Panel> panels;                 // by block
  };

  int quad_bytes(int block) const { return vectors(block) * kernels_.lanes * 4; }

  Panel pack(PanelBuilder& builder, const Filters& filters, int block, int phase) const {
    const auto quads = quads_of(step_, phase, window_.columns);
    const int lines = filters.parts * window_.rows.kernel, first = first_channel(block);
    const int channels = std::min(quad_bytes(block) / 4, filters.count - first);
    std::vector<int32_t> offsets;
    for (int line = 0; line < lines; ++line) {
      const int y = line % window_.rows.kernel * window_.rows.dilation;
      for (const auto& quad : quads) {
        offsets.push_back((y * quads_per_row_ + quad.first) * quad_bytes(block));
      }
    }
    int8_t* to = builder.start(vectors(block), offsets);
    for (int line = 0; line < lines; ++line) {
      const int8_t* from = filters.of(first, line / window_.rows.kernel) +
                           line % window_.rows.kernel * window_.columns.kernel;
      for (const auto& quad : quads) {
        for (const auto& [byte, tap] : quad.second) {
          for (int c = 0; c < channels; ++c) to[4 * c + byte] = from[c * filters.size + tap];
        }
        to += quad_bytes(block);
      }
    }
    return builder.finish(bias_ + first);
  }

  const int step_;  // pixels from one quad to the next
  const int quads_per_row_;
  const std::vector<uint8_t> fill_;
  std::vector<Phase> phases_;
  int strip_rows_;
};

}  // namespace

std::unique_ptr<Step> make_depthwise_conv(const Setup& setup, const Filters& filters) {
  if (filters.groups == 1 || filters.depth > 1 || filters.count != filters.groups) return nullptr;
  if (auto sliding = make_sliding_conv(setup, filters)) return sliding;
  return std::make_unique<DepthwiseConv>(setup, filters);
}

}  // namespace eightfold
