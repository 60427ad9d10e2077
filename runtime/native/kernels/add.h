// An addition that no convolution could take into its epilogue.
#pragma once

#include "vectors.h"

namespace eightfold {
namespace {

template <class V>
void add(const AddPixels& arguments) {
  using Float = typename V::Float;
  const AddPixels in = arguments;
  const Float a_ratio = splat<Float>(in.addition.a_ratio);
  const Float b_ratio = splat<Float>(in.addition.b_ratio);
  const Float offset = splat<Float>(in.addition.offset);
  const typename V::Clamp clamp(in.addition.rounding);
  for (int i = 0; i < in.pixels; ++i) {
    const uint8_t* a = in.a + i * in.a_pitch;
    const uint8_t* b = in.b + i * in.b_pitch;
    for_channels<V>(in.channels, [&](auto count, int channel) {
      constexpr int N = decltype(count)::value;
      Float steps[N];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        const int c = channel + v * V::kLanes;
        const auto own = in.a_is_sums ? load<typename V::Int>(a + 4 * c) : V::widen(a + c);
        steps[v] = V::fma(to_float<V>(own), in.a_is_sums ? load<Float>(in.a_ratios + c) : a_ratio,
                          V::fma(to_float<V>(V::widen(b + c)), b_ratio, offset));
      }
      V::store_codes(in.output + i * in.output_pitch + channel, steps, clamp);
    });
  }
}

}  // namespace
}  // namespace eightfold
