// Max and average pooling. A global pool is an average whose window is the whole image.
#include <cmath>

#include "../kernels/inside.h"
#include "window.h"

namespace eightfold {
namespace {

// Kernels::average_pool, for a window whose sum int32 may not hold.
void average_in_int64(const PoolRow& row) {
  const auto [zero, low, high] = row.rounding;
  const ptrdiff_t step = row.columns.dilation * row.pitch;
  for (int x = 0; x < row.output_width; ++x) {
    const Inside inside(row.columns, x, row.width);
    for (int c = 0; c < row.channels; ++c) {
      int64_t sum = 0;
      for (int y = 0; y < row.rows; ++y) {
        const uint8_t* line = row.input + y * row.row_step + inside.first * row.pitch;
        for (int i = 0; i < inside.count; ++i, line += step) {
          sum += row.reads_wide ? reinterpret_cast<const int32_t*>(line)[c] : line[c];
          sum -= row.zero;
        }
      }
      const float code = std::rint(float(sum) * row.multipliers[x]) + float(zero);
      const auto kept = int32_t(std::min(float(high), std::max(float(low), code)));
      uint8_t* pixel = row.output + x * row.output_pitch;
      if (row.writes_wide) {
        reinterpret_cast<int32_t*>(pixel)[c] = kept;
      } else {
        pixel[c] = uint8_t(kept);
      }
    }
  }
}

class Pool : public Step {
 public:
  Pool(const Setup& setup, bool averages) : window_(setup) {
    setup.require(setup.inputs[0].channels == setup.output.channels, "to keep its channels");
    streams = true;
    const Kernels& kernels = setup.kernels;
    const Type from = setup.inputs[0].type, to = setup.output.type;
    const bool is_wide = from == Type::kInt32 || to == Type::kInt32;
    kernel_ = is_wide ? kernels.max_pool_wide : kernels.max_pool;
    if (averages) {
      kernel_ = is_wide ? kernels.average_pool_wide : kernels.average_pool;
      if (window_.taps() > INT32_MAX / highest_code(from)) kernel_ = average_in_int64;
      zero_ = setup.node.integer("input_zero", 0, highest_code(from));
      rounding_ = setup.node.rounding_to(to);
      const int64_t pixels = setup.output.pixels();
      multipliers_ = setup.constants.copy(setup.node.floats("multiplier", pixels), pixels);
    }
  }

  Range rows_read(Range rows) const override { return window_.rows_read(rows); }

  void run(const Task& task) const noexcept override {
    const View &input = task.inputs[0], &output = task.output;
    const Span& span = window_.rows;
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      const Inside inside(span, y, input.height);
      const int top = inside.first, rows = inside.count;
      kernel_({rows > 0 ? input.row(top) : input.data, input.pitch,
               span.dilation * input.row_bytes(), rows, input.width, input.channels,
               window_.columns, output.row(y), output.pitch, output.width, zero_,
               multipliers_ ? multipliers_ + y * output.width : nullptr, rounding_,
               input.type == Type::kInt32, output.type == Type::kInt32});
    }
  }

 private:
  const Window window_;
  void (*kernel_)(const PoolRow&);
  int zero_ = 0;
  Rounding rounding_{};
  const float* multipliers_ = nullptr;
};

}  // namespace

std::unique_ptr<Step> make_max_pool(const Setup& setup) {
  setup.require_like_codes(1);
  return std::make_unique<Pool>(setup, false);
}

std::unique_ptr<Step> make_average_pool(const Setup& setup) {
  setup.require_any_codes(1);
  return std::make_unique<Pool>(setup, true);
}

}  // namespace eightfold
