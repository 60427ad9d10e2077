// The pieces of Arm's inner loops. In-order cores wait for every result that is used too soon, so
// loads run a step ahead. Loads and multiplications are volatile assembly, which keeps its order.
#pragma once

#include "../kernels/vectors.h"

#define EIGHTFOLD_INLINED __attribute__((always_inline))

namespace eightfold {
namespace {

using Quadword = Vectors<16>::Int;

// Four bytes, then zeros.
EIGHTFOLD_INLINE Quadword load_word(const uint8_t* from) {
  typedef uint32_t Unaligned __attribute__((aligned(1), may_alias));
  Quadword word;
  asm volatile("ldr %s0, %1" : "=w"(word) : "m"(*reinterpret_cast<const Unaligned*>(from)));
  return word;
}

template <int N, int kFirst = 0>
EIGHTFOLD_INLINE void load_vectors(Quadword (&to)[N], const void* from) {
  const auto& bytes = *static_cast<const char (*)[16 * N]>(from);
  if constexpr (kFirst + 1 < N) {
    asm volatile("ldp %q0, %q1, [%2, %3]"
                 : "=w"(to[kFirst]), "=w"(to[kFirst + 1])
                 : "r"(from), "i"(16 * kFirst), "Q"(bytes));
    load_vectors<N, kFirst + 2>(to, from);
  } else if constexpr (kFirst < N) {
    asm volatile("ldr %q0, [%1, %2]" : "=w"(to[kFirst]) : "r"(from), "i"(16 * kFirst), "Q"(bytes));
  }
}

// Calls body(offset, weights) for every kGroup terms of a panel of N vectors.
template <int N, int kGroup, class Body>
EIGHTFOLD_INLINE void for_terms(const Panel& panel, Body body) {
  const int8_t* weights = panel.weights;
  const int32_t* offset = panel.offsets;
  const int32_t* const last = offset + panel.terms;
  do {
    body(ptrdiff_t{*offset}, weights);
    weights += kGroup * N * 16;
  } while ((offset += kGroup) != last);
}

// Calls body(i, vector i of weights), in two registers.
template <int kCount, class Body>
EIGHTFOLD_INLINE void for_vectors(const int8_t* weights, Body body) {
  Quadword next = load<Quadword>(weights);
  EIGHTFOLD_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Quadword current = next;
    if (i + 1 < kCount) {
      next = load<Quadword>(weights + 16 * (i + 1));
      asm volatile("" : "+w"(next));  // or the load is put off until it is needed
    }
    body(i, current);
  }
}

// Term::kOwnBytes, by V::dot. Takes (P + 3) * N registers.
template <class V, int P, int N>
EIGHTFOLD_INLINE void accumulate_quads(Quadword (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                       const Panel& panel) {
  const uint8_t* start[P];
  EIGHTFOLD_UNROLL
  for (int p = 0; p < P; ++p) {
    start[p] = pixel[p];
    asm("" : "+r"(start[p]));  // or gcc adds up each pointer's parts again for every term
  }
  for_terms<N, 1>(panel, [&](ptrdiff_t at, const int8_t* weights) EIGHTFOLD_INLINED {
    Quadword weight[N], quads[P][N];
    load_vectors(weight, weights);
    load_vectors(quads[0], start[0] + at);
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      if (p + 1 < P) load_vectors(quads[p + 1], start[p + 1] + at);
      V::dot(sums[p], quads[p], weight);
    }
  });
}

// The same traits with a tile of another height.
template <class V, int kPixels>
struct WithPixels : V {
  static constexpr int kTilePixels = kPixels;
};

}  // namespace
}  // namespace eightfold
