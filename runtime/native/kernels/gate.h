// Codes times a gate, which is a rounded affine function of those codes for each channel.
#pragma once

#include "epilogue.h"
#include "scale.h"

namespace eightfold {
namespace {

template <class V>
EIGHTFOLD_INLINE typename V::Float gate_steps(const Gate& gate, int channel, typename V::Float x) {
  using Float = typename V::Float;
  return V::fma(x, load<Float>(gate.weights + channel), load<Float>(gate.bias + channel)) *
         load<Float>(gate.multiplier + channel);
}

template <class V>
void gate_codes(const PixelRun& run, const Gate& arguments) {
  const Gate gate = arguments;
  map_codes<V>(run, gate.zero, gate.rounding,
               [&](int, int c, typename V::Float x) { return gate_steps<V>(gate, c, x); });
}

// The gate is rounded in float, and never packed.
template <class V>
void apply_gate(const PixelRun& run, const Gate& arguments, const Factor& by) {
  using Float = typename V::Float;
  const Gate gate = arguments;
  const Rounding& inner = gate.rounding;
  const Float low = splat<Float>(float(inner.low - inner.zero));
  const Float high = splat<Float>(float(inner.high - inner.zero));
  const Float unrounder = splat<Float>(kRounder + float(by.other_zero - inner.zero));
  const Float ratio = splat<Float>(by.ratio);
  map_codes<V>(run, gate.zero, by.rounding, [&](int, int c, Float x) {
    const Float steps = V::min(V::max(gate_steps<V>(gate, c, x), low), high);
    return x * ((steps + kRounder) - unrounder) * ratio;
  });
}

}  // namespace
}  // namespace eightfold
