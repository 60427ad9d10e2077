// Any little-endian CPU. These traits also define what each operation means for the others.
#include "../kernels/table.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

namespace eightfold {
namespace {

#if defined(__x86_64__) && !defined(__FMA__)
// The C library would emulate it, and MinGW's does so inexactly. The product is exact in double.
// Rounding the sum to an odd last bit, if it is inexact, makes the second rounding harmless.
EIGHTFOLD_INLINE float fused(float a, float b, float c) {
  const double product = double(a) * b, sum = product + c, of_c = sum - product;
  const double lost = (product - (sum - of_c)) + (c - of_c);
  const bool is_inexact = (lost < 0) | (lost > 0), is_beyond = (lost < 0) != (sum < 0);
  const uint64_t odd = (load<uint64_t>(&sum) - (is_inexact & is_beyond)) | is_inexact;
  return float(load<double>(&odd));
}
#else
EIGHTFOLD_INLINE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#endif

struct Portable : Vectors<16> {
  static constexpr int kTilePixels = 4;
  static constexpr int kTileVectors = 2;
  static constexpr bool kNeedsPairRule = false;
  // If true, traits also need widen_to_shorts.
  static constexpr bool kWinograd = false;

  // In each lane: sums plus four uint8 of `codes` times four int8 of `weights`.
  static EIGHTFOLD_INLINE Int dot(Int sums, Int codes, Int weights) {
    const Shorts even = (Shorts)(codes & 0xFF00FF) * ((Shorts)(weights << 8) >> 8);
    const Shorts odd = (Shorts)(codes >> 8 & 0xFF00FF) * ((Shorts)weights >> 8);
    return sums + add_halves((Int)even) + add_halves((Int)odd);
  }

  // In each lane: sums plus two int16 of `a` times two of `b`.
  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    const auto high = [](Int pairs) { return (Int)((Signed)pairs >> 16); };
    return sums + high(a << 16) * high(b << 16) + high(a) * high(b);
  }

  // One byte into each lane.
  static EIGHTFOLD_INLINE Int widen(const uint8_t* from) {
    return Int{from[0], from[1], from[2], from[3]};
  }

  // Both give b if a is NaN.
  static EIGHTFOLD_INLINE Float min(Float a, Float b) { return lesser(a, b); }
  static EIGHTFOLD_INLINE Float max(Float a, Float b) { return greater(a, b); }

  // a * b + c, rounded once.
  static EIGHTFOLD_INLINE Float fma(Float a, Float b, Float c) {
    for (int i = 0; i < kLanes; ++i) c[i] = fused(a[i], b[i], c[i]);
    return c;
  }

  // A Rounding, in whatever form suits store_codes.
  struct Clamp {
    EIGHTFOLD_INLINE explicit Clamp(const Rounding& r)
        : low(splat<Float>(float(r.low - r.zero))),
          high(splat<Float>(float(r.high - r.zero))),
          zero(splat<Int>(uint32_t(r.zero))) {}
    Float low, high;
    Int zero;
  };

  // Rounds steps of any size, but not NaN, and writes exactly N * kLanes bytes.
  template <int N>
  static EIGHTFOLD_INLINE void store_codes(uint8_t* to, const Float (&steps)[N],
                                           const Clamp& clamp) {
    typedef uint8_t Codes __attribute__((vector_size(kLanes)));
    for (int v = 0; v < N; ++v) {
      const Int rounded = (Int)(min(max(steps[v], clamp.low), clamp.high) + kRounder);
      store(to + v * kLanes, __builtin_convertvector(rounded + clamp.zero, Codes));
    }
  }

  // to[channel][j] = pixel[j][channel], for N * kLanes channels.
  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* __restrict to,
                                          const uint8_t* const (&pixel)[4]) {
    for (int channel = 0; channel < N * kLanes; ++channel) {
      for (int j = 0; j < 4; ++j) to[4 * channel + j] = pixel[j][channel];
    }
  }

 private:
  static EIGHTFOLD_INLINE Int add_halves(Int pairs) {
    return (Int)(((Signed)(pairs << 16) >> 16) + ((Signed)pairs >> 16));
  }
};

}  // namespace

extern const Kernels kPortableKernels = make_kernels<Portable>();

}  // namespace eightfold
