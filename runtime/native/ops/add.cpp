// Addition. Either input may be one pixel, which is then added to every pixel of the other.
#include <utility>

#include "conv.h"

namespace eightfold {
namespace {

class Add : public Step {
 public:
  explicit Add(const Setup& setup) : kernels_(setup.kernels), addition_(addition_of(setup.node)) {
    const Tensor& output = setup.output;
    setup.require(
        setup.inputs.size() == 2 && output.type == Type::kUint8 &&
            (setup.inputs[0].type == Type::kUint8 || setup.inputs[0].type == Type::kInt32) &&
            setup.inputs[1].type == Type::kUint8,
        "codes or sums, then codes");
    for (const Tensor& input : setup.inputs) {
      const bool is_pixel =
          input.pixels() == 1 && input.images == output.images && input.channels == output.channels;
      setup.require(is_pixel || input.same_size(output),
                    "inputs of its output's size, or one pixel");
    }
    streams = setup.inputs[0].same_size(output);
    a_ratios_ =
        setup.constants.copy(setup.node.floats("a_ratio", output.channels), output.channels);
  }

  void run(const Task& task) const noexcept override {
    const View &a = task.inputs[0], &b = task.inputs[1], &output = task.output;
    const auto start = [&](const View& v) {
      return v.pixels() == 1 ? v.data : v.row(task.rows.begin);
    };
    const auto pitch = [](const View& v) { return v.pixels() == 1 ? 0 : v.pitch; };
    int pixels = task.rows.size() * output.width, channels = output.channels;
    if (a.type == Type::kUint8 && pitch(a) == output.pitch && pitch(b) == output.pitch) {
      channels = std::exchange(pixels, 1) * output.pitch;  // so that narrow pixels fill the vectors
    }
    kernels_.add({start(a), start(b), output.row(task.rows.begin), pitch(a), pitch(b), output.pitch,
                  pixels, channels, a.type == Type::kInt32, a_ratios_, addition_});
  }

 private:
  const Kernels& kernels_;
  const Addition addition_;
  const float* a_ratios_;
};

}  // namespace

Addition addition_of(const Node& node) {
  const int64_t ratios = std::max<int64_t>(1, node.size("a_ratio"));
  return {*node.floats("a_ratio", ratios), node.real("b_ratio"), node.real("offset"),
          node.rounding()};
}

std::unique_ptr<Step> make_add(const Setup& setup) { return make<Add>(setup); }

}  // namespace eightfold
