// Square depthwise convolution on the kernels of kernels/slide.h and slide_halving.h.
#include <numeric>

#include "conv.h"

namespace eightfold {
namespace {

// A column passes over this many rows, and its neighbours find them still in the first cache.
constexpr int kStripRows = 16;

using SlideKernel = void (*)(const Slide&);

class SlidingConv : public ConvStep {
 public:
  SlidingConv(const Setup& setup, const Filters& filters, SlideKernel slide)
      : ConvStep(setup, filters), slide_(slide) {
    kernel = "depthwise";
    cut_into_blocks(1, 1);
    const int size = window_.rows.kernel, quads = divide_up(size, 4), pitch = setup.output.pitch;
    const int width = 4 * kernels_.lanes, words = (2 + size * quads) * width;
    const float* multiplier = setup.node.floats("multiplier", filters.count);
    period_ = std::lcm(pitch, width) / width;
    uint32_t* constants = setup.constants.allocate<uint32_t>(int64_t{period_} * words);
    constants_ = reinterpret_cast<const uint8_t*>(constants);
    for (int byte = 0; byte < period_ * width; ++byte) {
      const int channel = byte % pitch, i = byte % width;
      if (channel >= filters.count) continue;
      // Unpacking gives vector v the v-th four bytes of every sixteen.
      uint32_t* word = constants + int64_t{byte / width} * words + i / 4 % 4 * kernels_.lanes +
                       i / 16 * 4 + i % 4;
      std::memcpy(word, multiplier + channel, 4);
      word[width] = uint32_t(bias_[channel]);
      for (int y = 0; y < size; ++y) {
        for (int x = 0; x < size; x += 4) {
          std::memcpy(word + (2 + y * quads + x / 4) * width, filters.of(channel) + y * size + x,
                      std::min(4, size - x));
        }
      }
    }
    weight_bytes = int64_t{period_} * words * 4;
  }

  void run(const Task& task) const noexcept override {
    const View& input = task.inputs[0];
    const Span& columns = window_.columns;
    const int strips = divide_up(task.rows.size(), kStripRows / window_.rows.stride);
    const int strip = divide_up(task.rows.size(), strips);
    for (int y = task.rows.begin; y < task.rows.end; y += strip) {
      const Range rows{y, std::min(y + strip, task.rows.end)}, read = rows_read(rows);
      slide_({read.size() > 0 ? input.row(read.begin) : input.data, input.row_bytes(),
              task.output.row_bytes(), -columns.before * ptrdiff_t{input.pitch},
              columns.dilation * ptrdiff_t{input.pitch}, rows.size(),
              read.begin - (y * window_.rows.stride - window_.rows.before), read.size(),
              input_zero_, constants_, period_, output_at(task, y, 0)});
    }
  }

 private:
  const SlideKernel slide_;
  const uint8_t* constants_;
  int period_;
};

bool rows_keep_pair_rule(const Filters& filters) {
  const int size = filters.window.columns.kernel;
  for (int64_t row = 0; row < int64_t{filters.count} * size; ++row) {
    if (!keeps_pair_rule(filters.weights + row * size, size - 1)) return false;
  }
  return true;
}

}  // namespace

std::unique_ptr<Step> make_sliding_conv(const Setup& setup, const Filters& filters) {
  const Span &rows = filters.window.rows, &columns = filters.window.columns;
  const bool fits = rows.kernel == columns.kernel && rows.kernel % 2 == 1 && rows.kernel <= 5 &&
                    rows.stride == columns.stride && rows.dilation == 1 && filters.parts == 1 &&
                    setup.output.type == Type::kUint8;
  if (!fits) return nullptr;
  SlideKernel slide = rows.stride == 1 ? setup.kernels.slide[rows.kernel / 2] : nullptr;
  if (rows.stride == 2 && rows.kernel == 3 && setup.inputs.size() == 1) {
    slide = setup.kernels.slide_halving;
  }
  const auto has_output_pitch = [&](const Tensor& t) { return t.pitch == setup.output.pitch; };
  if (!slide || !std::all_of(setup.inputs.begin(), setup.inputs.end(), has_output_pitch) ||
      (setup.kernels.needs_pair_rule && !rows_keep_pair_rule(filters))) {
    return nullptr;
  }
  return std::make_unique<SlidingConv>(setup, filters, slide);
}

}  // namespace eightfold
