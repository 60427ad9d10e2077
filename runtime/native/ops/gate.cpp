// A 1x1 depthwise convolution, perhaps a table, and the product of their result with the input.
#include "pixel_groups.h"
#include "pixel_run.h"

namespace eightfold {
namespace {

constexpr int kChunkBytes = 4 << 10;  // with its input, output and constants, in the first cache

class GateStep : public Step {
 public:
  explicit GateStep(const Setup& setup) : kernels_(setup.kernels), groups_(setup) {
    const Node& node = setup.node;
    const Tensor& output = setup.output;
    setup.require_codes(1);
    setup.require(setup.inputs[0].same_size(output), "to keep its shape");
    streams = true;
    const auto repeated = [&](const char* key) {
      return groups_.repeated(node.floats(key, output.channels), setup.constants);
    };
    const int zero = node.integer("zero", 0, 255);
    gate_ = {repeated("weights"), repeated("bias"), repeated("multiplier"), zero,
             node.rounding("gate_rounding")};
    factor_ = {nullptr,        ptrdiff_t{groups_.size()} * output.pitch, false,
               zero,           node.integer("other_zero", 0, 255),       node.real("ratio"),
               node.rounding()};
    if (node.size("table") == 0) return;
    table_ = setup.constants.copy(node.bytes("table", 256), 256);
    chunk_groups_ = int(std::max<ptrdiff_t>(1, kChunkBytes / factor_.pitch));
    scratch_bytes = chunk_groups_ * factor_.pitch + kOverRead;
  }

  void run(const Task& task) const noexcept override {
    const PixelRun all = pixels_of(task);
    groups_.cover(all.pixels, [&](int first, int groups, int channels) {
      const PixelRun run{all.input + first * all.input_pitch,
                         all.output + first * all.output_pitch,
                         groups_.size() * all.input_pitch,
                         groups_.size() * all.output_pitch,
                         groups,
                         channels};
      table_ ? through_table(run, task.scratch) : kernels_.apply_gate(run, gate_, factor_);
    });
  }

 private:
  void through_table(PixelRun run, uint8_t* gates) const {
    Factor factor = factor_;
    factor.other = gates;
    for (int left = run.pixels; left > 0; left -= run.pixels) {
      run.pixels = std::min(left, chunk_groups_);
      PixelRun to_gates = run;
      to_gates.output = gates;
      kernels_.gate_codes(to_gates, gate_);
      const int bytes = int((run.pixels - 1) * run.output_pitch) + run.channels;
      kernels_.lookup({gates, gates, 0, 0, 1, bytes}, table_);
      kernels_.multiply_codes(run, factor);
      run.input += run.pixels * run.input_pitch;
      run.output += run.pixels * run.output_pitch;
    }
  }

  const Kernels& kernels_;
  const PixelGroups groups_;
  Gate gate_;
  Factor factor_;
  const uint8_t* table_ = nullptr;
  int chunk_groups_ = 0;
};

}  // namespace

std::unique_ptr<Step> make_gate(const Setup& setup) { return make<GateStep>(setup); }

}  // namespace eightfold
