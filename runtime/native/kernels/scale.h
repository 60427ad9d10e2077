// Codes times something: another tensor's codes, or PRelu's slopes.
#pragma once

#include "operands.h"
#include "vectors.h"

namespace eightfold {
namespace {

// Writes rounding(steps(pixel, channel, input - zero)).
template <class V, class Steps>
EIGHTFOLD_INLINE void map_codes(const PixelRun run, int zero, const Rounding& rounding,
                                Steps steps_of) {
  const typename V::Clamp clamp(rounding);
  for (int i = 0; i < run.pixels; ++i) {
    const uint8_t* from = run.input + i * run.input_pitch;
    for_channels<V>(run.channels, [&](auto count, int channel) {
      constexpr int N = decltype(count)::value;
      typename V::Float steps[N];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        const int c = channel + v * V::kLanes;
        steps[v] = steps_of(i, c, to_float<V>(V::widen(from + c) - uint32_t(zero)));
      }
      V::store_codes(run.output + i * run.output_pitch + channel, steps, clamp);
    });
  }
}

template <class V>
void multiply_codes(const PixelRun& run, const Factor& arguments) {
  using Float = typename V::Float;
  const Factor by = arguments;
  if (by.one_channel) {
    return map_codes<V>(run, by.zero, by.rounding, [&](int i, int, Float x) {
      return x * float(by.other[i * by.pitch] - by.other_zero) * by.ratio;
    });
  }
  map_codes<V>(run, by.zero, by.rounding, [&](int i, int c, Float x) {
    const auto other = V::widen(by.other + i * by.pitch + c) - uint32_t(by.other_zero);
    return x * to_float<V>(other) * by.ratio;
  });
}

template <class V>
void prelu(const PixelRun& run, const Slopes& arguments) {
  using Float = typename V::Float;
  const Slopes slopes = arguments;
  const Float above = splat<Float>(slopes.above);
  map_codes<V>(run, slopes.zero, slopes.rounding, [&](int i, int c, Float x) {
    return x * (x < Float{} ? load<Float>(slopes.below + i * slopes.step + c) : above);
  });
}

}  // namespace
}  // namespace eightfold
