// From int32 sums to the output: requantize, add a residual, clamp and pack.
#pragma once

#include "vectors.h"

namespace eightfold {
namespace {

// Adding this and taking it away again rounds a small float half to even.
constexpr float kRounder = 12582912.0f;

template <Epilogue kKind>
struct Kind {
  static constexpr Epilogue value = kKind;
};

template <class Body>
EIGHTFOLD_INLINE void with_kind(Epilogue epilogue, Body body) {
  switch (epilogue) {
    case Epilogue::kSums:
      return body(Kind<Epilogue::kSums>());
    case Epilogue::kCodes:
      return body(Kind<Epilogue::kCodes>());
    case Epilogue::kAddAsA:
      return body(Kind<Epilogue::kAddAsA>());
    case Epilogue::kAddAsB:
      return body(Kind<Epilogue::kAddAsB>());
    case Epilogue::kAddSums:
      return body(Kind<Epilogue::kAddSums>());
  }
}

// An Output with its constants spread over vectors, for a panel of N vectors.
template <class V, int N>
struct Writer {
  using Int = typename V::Int;
  using Float = typename V::Float;

  EIGHTFOLD_INLINE explicit Writer(const Output& output)
      : epilogue(output.epilogue),
        data(output.data),
        residual(output.other),
        pitch(output.pitch),
        residual_pitch(output.other_pitch),
        clamp(epilogue == Epilogue::kCodes ? output.rounding : output.addition.rounding) {
    if (epilogue == Epilogue::kSums) return;
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) multiplier[v] = load<Float>(output.multiplier + v * V::kLanes);
    if (epilogue == Epilogue::kCodes) return;
    const Rounding& first = output.rounding;
    low = splat<Float>(float(first.low - first.zero));
    high = splat<Float>(float(first.high - first.zero));
    rounder = splat<Float>(kRounder);
    unrounder = splat<Float>(kRounder - float(first.zero));
    a_ratio = splat<Float>(output.addition.a_ratio);
    b_ratio = splat<Float>(output.addition.b_ratio);
    offset = splat<Float>(output.addition.offset);
  }

  template <Epilogue kKind>
  EIGHTFOLD_INLINE void write(Kind<kKind>, int place, const Int (&sums)[N]) const {
    uint8_t* const to = data + place * pitch;
    Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      if constexpr (kKind == Epilogue::kSums) {
        store(to + v * sizeof(Int), sums[v]);
      } else if constexpr (kKind == Epilogue::kCodes) {
        steps[v] = to_float<V>(sums[v]) * multiplier[v];
      } else {
        const Int other = V::widen(residual + place * residual_pitch + v * V::kLanes);
        steps[v] = add<kKind>(to_float<V>(sums[v]), multiplier[v], to_float<V>(other));
      }
    }
    if constexpr (kKind != Epilogue::kSums) V::store_codes(to, steps, clamp);
  }

  // Epilogue::kCodes for narrow pixels that adjoin: they are packed together, four vectors at a
  // time.
  template <int P, int kDone = 0>
  EIGHTFOLD_INLINE void write_run(int place, const Int (*sums)[N]) const {
    constexpr int kCount = P * N - kDone < 4 ? P * N - kDone : 4;
    Float steps[kCount];
    EIGHTFOLD_UNROLL
    for (int i = kDone; i < kDone + kCount; ++i)
      steps[i - kDone] = to_float<V>(sums[i / N][i % N]) * multiplier[i % N];
    V::store_codes(data + place * pitch + kDone * V::kLanes, steps, clamp);
    if constexpr (kDone + kCount < P * N) write_run<P, kDone + kCount>(place, sums);
  }

  template <Epilogue kKind>
  EIGHTFOLD_INLINE Float add(Float sums, Float ratio, Float other) const {
    if (kKind == Epilogue::kAddSums) return V::fma(sums, ratio, V::fma(other, b_ratio, offset));
    const Float own = (V::min(V::max(sums * ratio, low), high) + rounder) - unrounder;
    return kKind == Epilogue::kAddAsA ? V::fma(own, a_ratio, V::fma(other, b_ratio, offset))
                                      : V::fma(other, a_ratio, V::fma(own, b_ratio, offset));
  }

  Epilogue epilogue;
  uint8_t* data;
  const uint8_t* residual;
  ptrdiff_t pitch, residual_pitch;
  typename V::Clamp clamp;
  Float multiplier[N];
  Float low, high, rounder, unrounder, a_ratio, b_ratio, offset;
};

template <class V, int N>
__attribute__((noinline)) void finish(const Writer<V, N>& __restrict writer,
                                      const typename V::Int (*sums)[N], const int32_t* places,
                                      int pixels) {
  with_kind(writer.epilogue, [&](auto kind) __attribute__((always_inline)) {
    for (int i = 0; i < pixels; ++i) writer.write(kind, places[i], sums[i]);
  });
}

}  // namespace
}  // namespace eightfold
