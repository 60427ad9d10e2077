// Max and average pooling. A global pool is an average whose window is the whole image.
#include "../kernels/inside.h"
#include "window.h"

namespace eightfold {
namespace {

class Pool : public Step {
 public:
  Pool(const Setup& setup, bool averages)
      : window_(setup), kernel_(averages ? setup.kernels.average_pool : setup.kernels.max_pool) {
    setup.require(setup.inputs[0].channels == setup.output.channels, "to keep its channels");
    streams = true;
    if (averages) {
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
  void (*const kernel_)(const PoolRow&);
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
