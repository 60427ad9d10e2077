// From int32 sums to the output: requantize, add a residual, clamp and pack.
#pragma once

#include "vectors.h"

namespace eightfold {
namespace {

// Adding this and taking it away again rounds a small float half to even.
constexpr float kRounder = 12582912.0f;

// Writes Epilogue::kCodes for one pixel of N vectors.
template <class V, int N>
struct CodeWriter {
  using Float = typename V::Float;

  EIGHTFOLD_INLINE explicit CodeWriter(const Output& output)
      : clamp(output.rounding), data(output.data), pitch(output.pitch) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) multiplier[v] = load<Float>(output.multiplier + v * V::kLanes);
  }

  EIGHTFOLD_INLINE void operator()(int place, const typename V::Int (&sums)[N]) const {
    Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) steps[v] = to_float<V>(sums[v]) * multiplier[v];
    V::store_codes(data + place * pitch, steps, clamp);
  }

  Float multiplier[N];
  typename V::Clamp clamp;
  uint8_t* data;
  ptrdiff_t pitch;
};

template <class V, int N, Epilogue kKind>
EIGHTFOLD_INLINE void add_residual(const Output& output, const typename V::Int* sums,
                                   const int32_t* places, int pixels) {
  using Float = typename V::Float;
  const Output at = output;  // a copy, which the stores below cannot be taken to change
  const Float a_ratio = splat<Float>(at.addition.a_ratio);
  const Float b_ratio = splat<Float>(at.addition.b_ratio);
  const Float offset = splat<Float>(at.addition.offset);
  const Float low = splat<Float>(float(at.rounding.low - at.rounding.zero));
  const Float high = splat<Float>(float(at.rounding.high - at.rounding.zero));
  const Float unround = splat<Float>(kRounder - float(at.rounding.zero));
  const typename V::Clamp clamp(at.addition.rounding);
  Float multiplier[N];
  EIGHTFOLD_UNROLL
  for (int v = 0; v < N; ++v) multiplier[v] = load<Float>(at.multiplier + v * V::kLanes);

  for (int i = 0; i < pixels; ++i, sums += N) {
    const uint8_t* residual = at.other + places[i] * at.other_pitch;
    Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      const Float other = to_float<V>(V::widen(residual + v * V::kLanes));
      Float own = to_float<V>(sums[v]);
      if constexpr (kKind == Epilogue::kAddSums) {
        steps[v] = V::fma(own, multiplier[v], V::fma(other, b_ratio, offset));
      } else {
        own = (V::min(V::max(own * multiplier[v], low), high) + kRounder) - unround;
        steps[v] = kKind == Epilogue::kAddAsA
                       ? V::fma(own, a_ratio, V::fma(other, b_ratio, offset))
                       : V::fma(other, a_ratio, V::fma(own, b_ratio, offset));
      }
    }
    V::store_codes(at.data + places[i] * at.pitch, steps, clamp);
  }
}

// Any epilogue but kSums, on sums[pixels][N].
template <class V, int N>
__attribute__((noinline)) void finish(const Output& output, const typename V::Int (*sums)[N],
                                      const int32_t* places, int pixels) {
  switch (output.epilogue) {
    case Epilogue::kAddAsA:
      return add_residual<V, N, Epilogue::kAddAsA>(output, *sums, places, pixels);
    case Epilogue::kAddAsB:
      return add_residual<V, N, Epilogue::kAddAsB>(output, *sums, places, pixels);
    case Epilogue::kAddSums:
      return add_residual<V, N, Epilogue::kAddSums>(output, *sums, places, pixels);
    default:
      const CodeWriter<V, N> write(output);
      for (int i = 0; i < pixels; ++i) write(places[i], sums[i]);
  }
}

}  // namespace
}  // namespace eightfold
