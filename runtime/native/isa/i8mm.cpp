// Arm64 with usmmla and usdot, which take uint8 codes as they are.
#include "arm.h"

namespace eightfold {
namespace {

struct I8mm : Arm {
  template <int N>
  static EIGHTFOLD_INLINE void dot(Int (&sums)[N], const Int (&codes)[N], const Int (&weights)[N]) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      asm volatile("usdot %0.4s, %1.16b, %2.16b" : "+w"(sums[v]) : "w"(codes[v]), "w"(weights[v]));
    }
  }

  // usmmla takes eight bytes of two pixels and of two channels, and adds to their 2x2 sums.
  // An odd last pixel is paired with itself.
  template <Term kTerm, int P, int N>
  static EIGHTFOLD_INLINE void accumulate(Int (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                          const Panel& panel) {
    if constexpr (kTerm == Term::kOwnBytes) return accumulate_quads<I8mm>(sums, pixel, panel);
    constexpr int kPairs = (P + 1) / 2;
    const auto partner = [](int pair) { return lesser(2 * pair + 1, P - 1); };
    Int squares[kPairs][2 * N];
    EIGHTFOLD_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        squares[i][2 * v] = low_halves(sums[2 * i][v], sums[partner(i)][v]);
        squares[i][2 * v + 1] = high_halves(sums[2 * i][v], sums[partner(i)][v]);
      }
    }
    for_terms<N, 2>(panel, [&](ptrdiff_t at, const int8_t* weights) EIGHTFOLD_INLINED {
      Int codes[kPairs];
      EIGHTFOLD_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        asm("zip1 %0.2d, %1.2d, %2.2d"
            : "=w"(codes[i])
            : "w"(load<uint8x8_t>(pixel[2 * i] + at)),
              "w"(load<uint8x8_t>(pixel[partner(i)] + at)));
      }
      for_vectors<2 * N>(weights, [&](int j, Int weight) EIGHTFOLD_INLINED {
        EIGHTFOLD_UNROLL
        for (int i = 0; i < kPairs; ++i) {
          asm volatile("usmmla %0.4s, %1.16b, %2.16b"
                       : "+w"(squares[i][j])
                       : "w"(codes[i]), "w"(weight));
        }
      });
    });
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        const Int left = squares[p / 2][2 * v], right = squares[p / 2][2 * v + 1];
        sums[p][v] = p % 2 ? high_halves(left, right) : low_halves(left, right);
      }
    }
  }

  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    store_quads<N, 0>(to, pixel);
  }

 private:
  static EIGHTFOLD_INLINE Int low_halves(Int a, Int b) {
    return (Int)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b);
  }

  static EIGHTFOLD_INLINE Int high_halves(Int a, Int b) {
    return (Int)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
  }
};

constexpr Kernels make_i8mm_kernels() {
  Kernels kernels = make_kernels<I8mm>();
  kernels.depthwise = multiply<WithPixels<I8mm, 5>, Term::kOwnBytes>;
  kernels.weight_run = 8;
  kernels.pairs_terms = true;
  return kernels;
}

}  // namespace

extern const Kernels kI8mmKernels = make_i8mm_kernels();

}  // namespace eightfold
