// GELU of a layer's sums, as in runtime/ops/mix.py, which says how near it is.
#pragma once

#include "wide.h"

namespace eightfold {
namespace {

// kRuns runs of N vectors go through the polynomial side by side, which hides its latency.
template <class V, int kRuns, int N>
EIGHTFOLD_INLINE void gelu_runs(const Mixture& in, const CodeWriter<V>& writer, const uint8_t* sums,
                                uint8_t* output, int channel) {
  using Float = typename V::Float;
  constexpr float kTerms[] = {-4.66889045e-07f, 2.60115985e-05f, -0.000605256793f,
                              0.00777232305f,   -0.0623840923f,  0.396303698f};
  const Float reach = splat<Float>(3.75f);
  Float above[kRuns * N], square[kRuns * N], slope[kRuns * N];
  EIGHTFOLD_UNROLL
  for (int v = 0; v < kRuns * N; ++v) {
    const int c = channel + v * V::kLanes;
    const Float x = to_float<V>(load<typename V::Int>(sums + 4 * c));
    above[v] = V::max(V::fma(x, load<Float>(in.ratios + c), load<Float>(in.offsets + c)), -reach);
    const Float inside = V::min(above[v], reach);
    square[v] = inside * inside, slope[v] = splat<Float>(kTerms[0]);
  }
  EIGHTFOLD_UNROLL
  for (int i = 1; i < 6; ++i) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < kRuns * N; ++v)
      slope[v] = V::fma(slope[v], square[v], splat<Float>(kTerms[i]));
  }
  EIGHTFOLD_UNROLL
  for (int run = 0; run < kRuns; ++run, channel += N * V::kLanes) {
    Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = run * N; v < run * N + N; ++v) {
      const Float share = V::fma(slope[v], V::min(above[v], reach), splat<Float>(0.5f));
      steps[v % N] = above[v] * share * load<Float>(in.gains + channel + v % N * V::kLanes);
    }
    writer.write(output, channel, steps);
  }
}

template <class V>
void gelu(const Mixture& arguments) {
  constexpr int kRuns = 4 / V::kTileVectors, kSpan = 4 * V::kLanes;
  const Mixture in = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  const int whole = in.channels / kSpan * kSpan;
  for (int i = 0; i < in.pixels; ++i) {
    const uint8_t* sums = in.a.data + i * in.a.pitch;
    uint8_t* output = in.output + i * in.output_pitch;
    for (int c = 0; c < whole; c += kSpan)
      gelu_runs<V, kRuns, V::kTileVectors>(in, writer, sums, output, c);
    for (int c = whole; c < in.channels; c += V::kLanes)
      gelu_runs<V, 1, 1>(in, writer, sums, output, c);
  }
}

}  // namespace
}  // namespace eightfold
