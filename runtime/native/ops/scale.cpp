// Multiplication, and PRelu.
#include <numeric>

#include "pixel_run.h"

namespace eightfold {
namespace {

// The second input has the output's size, or is one pixel, or has one channel.
class Multiply : public Step {
 public:
  explicit Multiply(const Setup& setup) : kernels_(setup.kernels) {
    setup.require_codes(2);
    const Tensor &other = setup.inputs[1], &output = setup.output;
    is_gate_ = other.pixels() == 1 && output.pixels() > 1;
    setup.require(
        setup.inputs[0].same_size(output) &&
            (is_gate_ || (other.height == output.height && other.width == output.width)) &&
            (other.channels == output.channels || other.channels == 1),
        "an input of its output's size, and one that broadcasts to it");
    streams = true;
    factor_ = {nullptr,
               is_gate_ ? 0 : other.pitch,
               other.channels < output.channels,
               setup.node.integer("zero", 0, 255),
               setup.node.integer("other_zero", 0, 255),
               setup.node.real("ratio"),
               setup.node.rounding()};
    can_join_ = !factor_.one_channel && setup.inputs[0].pitch == output.pitch &&
                other.pitch == output.pitch;
    group_ = kCacheLine / std::gcd(kCacheLine, output.pitch);
    if (can_join_ && is_gate_) scratch_bytes = int64_t{group_} * output.pitch;
  }

  void run(const Task& task) const noexcept override {
    PixelRun run = pixels_of(task);
    Factor factor = factor_;
    factor.other = is_gate_ ? task.inputs[1].data : task.inputs[1].row(task.rows.begin);
    if (can_join_ && is_gate_) {
      for (int i = 0; i < group_; ++i) {
        std::memcpy(task.scratch + i * run.output_pitch, factor.other, run.output_pitch);
      }
      factor.other = task.scratch;
      kernels_.multiply_codes(joined(run, group_), factor);
      const int done = run.pixels - run.pixels % group_;
      run.input += done * run.input_pitch;
      run.output += done * run.output_pitch;
      run.pixels -= done;
    } else if (can_join_) {
      run = joined(run, run.pixels);
    }
    kernels_.multiply_codes(run, factor);
  }

 private:
  const Kernels& kernels_;
  Factor factor_;
  bool is_gate_, can_join_;
  int group_;  // this many pixels fill whole cache lines
};

// "below" has a slope for each channel, or for each element of the batch.
class Prelu : public Step {
 public:
  explicit Prelu(const Setup& setup) : kernels_(setup.kernels) {
    const Node& node = setup.node;
    const Tensor& output = setup.output;
    setup.require_codes(1);
    setup.require(setup.inputs[0].same_size(output), "to keep its shape");
    streams = node.size("below") == output.channels;
    whole_batch = !streams;
    const int64_t count = streams ? output.channels : output.elements();
    slopes_ = {setup.constants.copy(node.floats("below", count), count),
               streams ? 0 : output.channels, node.real("above"), node.integer("zero", 0, 255),
               node.rounding()};
  }

  void run(const Task& task) const noexcept override {
    Slopes slopes = slopes_;
    slopes.below += slopes.step * task.rows.begin * task.output.width;
    kernels_.prelu(pixels_of(task), slopes);
  }

 private:
  const Kernels& kernels_;
  Slopes slopes_;
};

}  // namespace

std::unique_ptr<Step> make_multiply(const Setup& setup) { return make<Multiply>(setup); }
std::unique_ptr<Step> make_prelu(const Setup& setup) { return make<Prelu>(setup); }

}  // namespace eightfold
