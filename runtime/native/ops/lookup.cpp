// output = table[input].
#include <utility>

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

// Between codes of any widths. Vector gathers are no faster than this loop on most CPUs.
class WideLookup : public Step {
 public:
  explicit WideLookup(const Setup& setup) {
    setup.require_any_codes(1);
    setup.require(setup.inputs[0].same_size(setup.output), "to keep its shape");
    streams = true;
    const int size = highest_code(setup.inputs[0].type) + 1;
    const uint8_t* table = setup.node.bytes("table", 2 * size);  // of uint16
    table_ = reinterpret_cast<const uint16_t*>(setup.constants.copy(table, 2 * size));
  }

  void run(const Task& task) const noexcept override {
    const PixelRun run = pixels_of(task);
    if (task.inputs[0].type == Type::kUint8) {
      task.output.type == Type::kUint8 ? map<uint8_t, uint8_t>(run) : map<uint8_t, uint32_t>(run);
    } else {
      task.output.type == Type::kUint8 ? map<uint32_t, uint8_t>(run) : map<uint32_t, uint32_t>(run);
    }
  }

 private:
  template <class From, class To>
  void map(PixelRun run) const {
    const uint16_t* const table = table_;
    if (size_t(run.input_pitch) == run.channels * sizeof(From) &&
        size_t(run.output_pitch) == run.channels * sizeof(To)) {
      run.channels *= std::exchange(run.pixels, 1);
    }
    for (int i = 0; i < run.pixels; ++i) {
      const auto* from = reinterpret_cast<const From*>(run.input + i * run.input_pitch);
      auto* to = reinterpret_cast<To*>(run.output + i * run.output_pitch);
#pragma GCC unroll 8
      for (int c = 0; c < run.channels; ++c) {
        uint32_t code = table[uint16_t(from[c])];
        asm("" : "+r"(code));  // or gcc packs the codes into vectors, which is slower
        to[c] = To(code);
      }
    }
  }

  const uint16_t* table_;
};

}  // namespace

std::unique_ptr<Step> make_lookup(const Setup& setup) { return make<Lookup>(setup); }
std::unique_ptr<Step> make_wide_lookup(const Setup& setup) { return make<WideLookup>(setup); }

}  // namespace eightfold
