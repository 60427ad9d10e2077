// Any Arm64 CPU. Two products of int8 are added in int16, then neighbours are added in int32.
#include "arm.h"

namespace eightfold {
namespace {

struct Neon : Arm {
  static constexpr int kTilePixels = 5;
  static constexpr bool kWinograd = true;

  // Both operands are [half of the term][lane][2].
  template <int N>
  static EIGHTFOLD_INLINE void dot(Int (&sums)[N], const Int (&codes)[N], const Int (&weights)[N]) {
    Shorts pairs[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      asm volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(pairs[v]) : "w"(codes[v]), "w"(weights[v]));
    }
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      asm volatile("smlal2 %0.8h, %1.16b, %2.16b"
                   : "+w"(pairs[v])
                   : "w"(codes[v]), "w"(weights[v]));
    }
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {  // the unused operands stop gcc from moving pairs into them
      asm volatile("sadalp %0.4s, %1.8h"
                   : "+w"(sums[v])
                   : "w"(pairs[v]), "w"(codes[v]), "w"(weights[v]));
    }
  }

  template <Term kTerm, int P, int N>
  static EIGHTFOLD_INLINE void accumulate(Int (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                          const Panel& panel) {
    if constexpr (kTerm == Term::kOwnBytes) accumulate_quads<Neon>(sums, pixel, panel);
    if constexpr (kTerm == Term::kSharedBytes) accumulate_bytes(sums, pixel, panel);
  }

  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    const uint8x16x2_t left = zip_pixels<128>(pixel[0], pixel[1]);
    const uint8x16x2_t right = zip_pixels<128>(pixel[2], pixel[3]);
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      const auto a = (uint64x2_t)left.val[v / 2], b = (uint64x2_t)right.val[v / 2];
      store(to + 16 * v, v % 2 ? vzip2q_u64(a, b) : vzip1q_u64(a, b));
    }
  }

  static EIGHTFOLD_INLINE Shorts widen_to_shorts(const uint8_t* from) {
    return (Shorts)vmovl_u8(vld1_u8(from));
  }

  template <int P, int N>
  static EIGHTFOLD_INLINE void add_shorts(Int (&sums)[P][N], const uint8_t* input,
                                          ptrdiff_t tile_bytes, const int8_t* weights) {
    Int inputs[P];  // two int16
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) inputs[p] = load_word(input + p * tile_bytes);
    for_vectors<N>(weights, [&](int v, Int pairs) EIGHTFOLD_INLINED {
      const Bytes halves = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
      const Int weight = shuffle(pairs, halves);
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        asm volatile("smlal %0.4s, %1.4h, %2.h[0]"
                     : "+w"(sums[p][v])
                     : "w"(weight), "x"(inputs[p]));
      }
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        asm volatile("smlal2 %0.4s, %1.8h, %2.h[1]"
                     : "+w"(sums[p][v])
                     : "w"(weight), "x"(inputs[p]));
      }
    });
  }

 private:
  template <int P, int N>
  static EIGHTFOLD_INLINE void accumulate_bytes(Int (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                                const Panel& panel) {
    const Bytes halves = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
    for_terms<N, 1>(panel, [&](ptrdiff_t at, const int8_t* weights) EIGHTFOLD_INLINED {
      Int weight[N], codes[N];
      load_vectors(weight, weights);
      Int next = load_word(pixel[0] + at);
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        const Int shared = shuffle(next, halves);
        if (p + 1 < P) next = load_word(pixel[p + 1] + at);
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) codes[v] = shared;
        dot(sums[p], codes, weight);
      }
    });
  }
};

constexpr Kernels make_neon_kernels() {
  Kernels kernels = make_kernels<Neon>();
  kernels.depthwise = multiply<WithPixels<Neon, 4>, Term::kOwnBytes>;
  kernels.weight_run = 2;
  kernels.to_signed = Arm::to_signed;
  return kernels;
}

}  // namespace

extern const Kernels kNeonKernels = make_neon_kernels();

}  // namespace eightfold
