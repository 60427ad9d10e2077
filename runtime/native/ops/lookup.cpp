// output = table[input].
#include "pixel_run.h"

namespace eightfold {
namespace {

class Lookup : public Step {
 public:
  explicit Lookup(const Setup& setup) : kernels_(setup.kernels) {
    setup.require_codes(1);
    setup.require(setup.inputs[0].same_size(setup.output), "to keep its shape");
    streams = true;
    table_ = setup.constants.copy(setup.node.bytes("table", 256), 256);
  }

  void run(const Task& task) const noexcept override {
    const PixelRun run = pixels_of(task);
    kernels_.lookup(run.input_pitch == run.output_pitch ? joined(run, run.pixels) : run, table_);
  }

 private:
  const Kernels& kernels_;
  const uint8_t* table_;
};

}  // namespace

std::unique_ptr<Step> make_lookup(const Setup& setup) { return make<Lookup>(setup); }

}  // namespace eightfold
