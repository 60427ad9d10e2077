// Linear resizing in two passes: input rows are stretched to floats, and pairs of those blended.
#pragma once

#include "operands.h"
#include "vectors.h"

namespace eightfold {
namespace {

template <class V>
void stretch_row(const StretchRow& arguments) {
  using Float = typename V::Float;
  const StretchRow in = arguments;
  const Float low = splat<Float>(in.low), high = splat<Float>(in.high);
  const auto real = [&](int column, int c) {
    const uint8_t* pixel = in.input + column * in.pitch;
    const auto whole = in.is_sums ? load<typename V::Int>(pixel + 4 * c) : V::widen(pixel + c);
    const Float scaled = to_float<V>(whole - uint32_t(in.zero)) * load<Float>(in.scale + c);
    return V::min(V::max(scaled + load<Float>(in.addend + c), low), high);
  };
  for (int x = 0; x < in.width; ++x) {
    const int from = in.columns[2 * x], to = in.columns[2 * x + 1];
    const float weight = in.weights[x];
    for (int c = 0; c < in.channels; c += V::kLanes) {
      const Float left = real(from, c);
      store(in.output + x * in.step + c, left + (real(to, c) - left) * weight);
    }
  }
}

template <class V>
EIGHTFOLD_INLINE typename V::Float blended(const BlendRows& rows, int at) {
  const auto top = load<typename V::Float>(rows.top + at);
  return top + (load<typename V::Float>(rows.bottom + at) - top) * rows.weight;
}

template <class V>
void blend_to_codes(const BlendRows& arguments, const Rounding& rounding, uint8_t* output) {
  const BlendRows rows = arguments;
  const typename V::Clamp clamp(rounding);
  for_channels<V>(rows.count, [&](auto count, int first) {
    constexpr int N = decltype(count)::value;
    typename V::Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) steps[v] = blended<V>(rows, first + v * V::kLanes);
    V::store_codes(output + first, steps, clamp);
  });
}

// Writes nothing extra.
template <class V>
void blend_to_floats(const BlendRows& arguments, float* output) {
  const BlendRows rows = arguments;
  int i = 0;
  for (; i + V::kLanes <= rows.count; i += V::kLanes) store(output + i, blended<V>(rows, i));
  for (; i < rows.count; ++i)
    output[i] = rows.top[i] + (rows.bottom[i] - rows.top[i]) * rows.weight;
}

}  // namespace
}  // namespace eightfold
