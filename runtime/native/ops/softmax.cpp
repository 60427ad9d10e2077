// Softmax over the channels. "powers" holds the exponentials as integers, by the distance from the
// largest code, so that their sum does not depend on its order.
#include "pixel_run.h"

namespace eightfold {
namespace {

class Softmax : public Step {
 public:
  explicit Softmax(const Setup& setup)
      : steps_in_one_(setup.node.real("steps_in_one")), rounding_(setup.node.rounding()) {
    setup.require_codes(1);
    setup.require(setup.inputs[0].same_size(setup.output), "to keep its shape");
    streams = true;
    powers_ = setup.constants.copy(setup.node.integers("powers", 256), 256);
    setup.require(powers_[0] > 0 && *std::min_element(powers_, powers_ + 256) >= 0,
                  "powers that have a positive sum");
  }

  void run(const Task& task) const noexcept override {
    constexpr float kRounder = 12582912.0f;  // adding it and taking it away rounds half to even
    const PixelRun run = pixels_of(task);
    const int zero = rounding_.zero;
    const float low = float(rounding_.low - zero), high = float(rounding_.high - zero);
    for (int i = 0; i < run.pixels; ++i) {
      const uint8_t* from = run.input + i * run.input_pitch;
      uint8_t* to = run.output + i * run.output_pitch;
      const int32_t* powers = powers_ + *std::max_element(from, from + run.channels);
      int64_t sum = 0;
      for (int c = 0; c < run.channels; ++c) sum += powers[-from[c]];
      const float ratio = steps_in_one_ / float(sum);
      for (int c = 0; c < run.channels; ++c) {
        const float steps = std::min(high, std::max(low, float(powers[-from[c]]) * ratio));
        to[c] = uint8_t(int((steps + kRounder) - kRounder) + zero);
      }
    }
  }

 private:
  const float steps_in_one_;
  const Rounding rounding_;
  const int32_t* powers_;
};

}  // namespace

std::unique_ptr<Step> make_softmax(const Setup& setup) { return make<Softmax>(setup); }

}  // namespace eightfold
