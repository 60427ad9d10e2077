// Prepares 16-bit codes for an 8-bit convolution: the left half of each output row takes their high
// bytes, and the right half their low ones. The input starts at "corner" of each half, and is
// cropped or padded with the bytes of "zero" to fill it.
#include "../core/step.h"

namespace eightfold {
namespace {

class SplitBytes : public Step {
 public:
  explicit SplitBytes(const Setup& setup)
      : kernels_(setup.kernels), zero_(setup.node.integer("zero", 0, kHighestWideCode)) {
    setup.require_any_codes(1);
    const Tensor &input = setup.inputs[0], &output = setup.output;
    setup.require(input.type == Type::kInt32 && output.type == Type::kUint8 &&
                      input.channels == output.channels && output.width % 2 == 0,
                  "16-bit codes, and an output of two halves with their channels");
    const int32_t* corner = setup.node.integers("corner", 2);
    setup.require(std::min(corner[0], corner[1]) >= 0 && std::max(corner[0], corner[1]) < 1 << 20,
                  "pads from 0 to a million");
    top_ = corner[0], left_ = std::min(corner[1], output.width / 2);
    height_ = input.height, width_ = std::min(input.width, output.width / 2 - left_);
    streams = true;
  }

  Range rows_read(Range rows) const override {
    return {std::clamp(rows.begin - top_, 0, height_), std::clamp(rows.end - top_, 0, height_)};
  }

  void run(const Task& task) const noexcept override {
    const View &input = task.inputs[0], &output = task.output;
    const ptrdiff_t pitch = output.pitch, half = output.row_bytes() / 2, before = left_ * pitch;
    for (int y = task.rows.begin; y < task.rows.end; ++y) {
      uint8_t *high = output.row(y), *low = high + half;
      const ptrdiff_t inside = y >= top_ && y < top_ + height_ ? width_ * pitch : 0;
      const auto pad = [&](ptrdiff_t begin, ptrdiff_t end) {
        std::memset(high + begin, zero_ >> 8, end - begin);
        std::memset(low + begin, zero_ & 255, end - begin);
      };
      pad(0, before);
      pad(before + inside, half);
      const bool is_flat = input.pitch == 4 * pitch;
      const ptrdiff_t count = is_flat ? inside : output.channels, step = is_flat ? inside : pitch;
      for (ptrdiff_t at = 0, x = 0; at < inside; at += step, ++x) {
        kernels_.split_bytes(input.row(y - top_) + x * input.pitch, count, high + before + at,
                             low + before + at);
      }
    }
  }

 private:
  const Kernels& kernels_;
  const int zero_;
  int top_, left_, height_, width_;
};

}  // namespace

std::unique_ptr<Step> make_split_bytes(const Setup& setup) { return make<SplitBytes>(setup); }

}  // namespace eightfold
