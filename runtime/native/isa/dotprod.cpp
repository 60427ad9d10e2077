// Arm64 with sdot, which takes int8 on both sides.
#include "arm.h"

namespace eightfold {
namespace {

struct Dotprod : Arm {
  template <int N>
  static EIGHTFOLD_INLINE void dot(Int (&sums)[N], const Int (&codes)[N], const Int (&weights)[N]) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums[v]) : "w"(codes[v]), "w"(weights[v]));
    }
  }

  template <Term kTerm, int P, int N>
  static EIGHTFOLD_INLINE void accumulate(Int (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                          const Panel& panel) {
    if constexpr (kTerm == Term::kOwnBytes) return accumulate_quads<Dotprod>(sums, pixel, panel);
    for_terms<N, 2>(panel, [&](ptrdiff_t at, const int8_t* weights) EIGHTFOLD_INLINED {
      int8x8_t codes[P];
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) codes[p] = load<int8x8_t>(pixel[p] + at);
      for_vectors<2 * N>(weights, [&](int i, Int weight) EIGHTFOLD_INLINED {
        i % 2 ? dot_by_lane<1>(sums, i / 2, codes, weight)
              : dot_by_lane<0>(sums, i / 2, codes, weight);
      });
    });
  }

  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    store_quads<N, 128>(to, pixel);
  }

 private:
  template <int kLane, int P, int N>
  static EIGHTFOLD_INLINE void dot_by_lane(Int (&sums)[P][N], int v, const int8x8_t (&codes)[P],
                                           Int weights) {
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]"
                   : "+w"(sums[p][v])
                   : "w"(weights), "w"(codes[p]), "i"(kLane));
    }
  }
};

constexpr Kernels make_dotprod_kernels() {
  Kernels kernels = make_kernels<Dotprod>();
  kernels.depthwise = multiply<WithPixels<Dotprod, 5>, Term::kOwnBytes>;
  kernels.weight_run = 4;
  kernels.pairs_terms = true;
  kernels.to_signed = Arm::to_signed;
  return kernels;
}

}  // namespace

extern const Kernels kDotprodKernels = make_dotprod_kernels();

}  // namespace eightfold
