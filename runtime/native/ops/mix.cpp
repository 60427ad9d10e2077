// The arithmetic on single elements where some tensor has 16 bits. Formula lists its forms.
#include "pixel_groups.h"
#include "pixel_run.h"

namespace eightfold {
namespace {

// A second input has the output's size, or is one pixel. Formula::kBytes has one input, whose rows
// hold the sums of the high bytes at their start and those of the low bytes at their end.
class Mix : public Step {
 public:
  explicit Mix(const Setup& setup) : groups_(setup) {
    const Node& node = setup.node;
    const Tensor& output = setup.output;
    const auto formula = Formula(node.integer("formula", 0, kFormulas - 1));
    const bool is_binary = formula == Formula::kSum || formula == Formula::kProduct;
    setup.require_any_codes(is_binary ? 2 : 1);
    const Tensor &a = setup.inputs.front(), &b = setup.inputs.back();
    joins_bytes_ = formula == Formula::kBytes;
    setup.require(joins_bytes_ ? a.type == Type::kInt32 && a.height == output.height &&
                                     a.width >= output.width && a.channels == output.channels
                               : a.same_size(output),
                  "a first input that fits its output");
    repeats_pixel_ = is_binary && !b.same_size(output);
    setup.require(!repeats_pixel_ || (b.pixels() == 1 && b.channels == output.channels),
                  "a second input of its output's size, or one pixel");
    streams = true;
    kernel_ = setup.kernels.mix[int(formula)];
    second_ = is_binary;
    if (repeats_pixel_) scratch_bytes = int64_t{groups_.size()} * b.pitch + kOverRead;

    const auto operand = [&](const Tensor& t, const char* key) {
      return Operand{nullptr, ptrdiff_t{groups_.size()} * t.pitch, t.type == Type::kInt32,
                     node.integer(key, 0, highest_code(t.type))};
    };
    const auto repeated = [&](const char* key) {
      return groups_.repeated(node.floats(key, output.channels), setup.constants);
    };
    mixture_.a = operand(a, "zero");
    mixture_.b = operand(b, "other_zero");
    if (repeats_pixel_) mixture_.b.pitch = 0;
    mixture_.output_pitch = ptrdiff_t{groups_.size()} * output.pitch;
    mixture_.is_wide = output.type == Type::kInt32;
    mixture_.ratios = repeated("ratio");
    mixture_.offsets = repeated("offset");
    mixture_.other_ratio = node.real("other_ratio");
    mixture_.rounding = node.rounding_to(output.type);
    if (formula == Formula::kGelu) {
      setup.require(a.type == Type::kInt32, "sums as its input");
      mixture_.gains = repeated("gain");
      kernel = "gelu";
    }
    if (joins_bytes_) {
      mixture_.carries = groups_.repeated(node.integers("carry", output.channels), setup.constants);
    }
  }

  void run(const Task& task) const noexcept override {
    const View &a = task.inputs[0], &b = task.inputs[second_], &output = task.output;
    for (int i = 0; repeats_pixel_ && i < groups_.size(); ++i) {
      std::memcpy(task.scratch + i * b.pitch, b.data, b.pitch);
    }
    const int rows = joins_bytes_ ? 1 : task.rows.size(), skipped = a.width - output.width;
    Mixture work = mixture_;
    for (int y = task.rows.begin; y < task.rows.end; y += rows) {
      groups_.cover(rows * output.width, [&](ptrdiff_t first, int groups, int channels) {
        work.a.data = a.row(y) + first * a.pitch;
        work.b.data = repeats_pixel_ ? task.scratch : b.row(y) + (skipped + first) * b.pitch;
        work.output = output.row(y) + first * output.pitch;
        work.pixels = groups, work.channels = channels;
        kernel_(work);
      });
    }
  }

 private:
  const PixelGroups groups_;
  void (*kernel_)(const Mixture&);
  Mixture mixture_{};
  int second_;
  bool joins_bytes_, repeats_pixel_;
};

}  // namespace

std::unique_ptr<Step> make_mix(const Setup& setup) { return make<Mix>(setup); }

}  // namespace eightfold
