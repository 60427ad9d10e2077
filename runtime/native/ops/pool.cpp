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
        const uint8_t* line = row.input + y * row.row_step + inside.first * row.pitch + c;
        for (int i = 0; i < inside.count; ++i) sum += line[i * step] - row.zero;
      }
      const float code = std::rint(float(sum) * row.multipliers[x]) + float(zero);
      row.output[x * row.output_pitch + c] =
          uint8_t(std::min(float(high), std::max(float(low), code)));
    }
  }
}

class Pool : public Step {
 public:
  Pool(const Setup& setup, bool averages) : window_(setup), kernel_(setup.kernels.max_pool) {
    setup.require(setup.inputs[0].channels == setup.output.channels, "to keep its channels");
    streams = true;
    if (averages) {
      kernel_ = window_.taps() > INT32_MAX / 255 ? average_in_int64 : setup.kernels.average_pool;
      zero_ = setup.node.integer("input_zero", 0, 255);
      rounding_ = setup.node.rounding();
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
               multipliers_ ? multipliers_ + y * output.width : nullptr, rounding_});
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
  setup.require_codes(1);
  return std::make_unique<Pool>(setup, false);
}

std::unique_ptr<Step> make_average_pool(const Setup& setup) {
  setup.require_codes(1);
  return std::make_unique<Pool>(setup, true);
}

}  // namespace eightfold
