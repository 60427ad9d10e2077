// Traits for AVX-512 F, BW, DQ and VL. portable.cpp says what each operation means.
#pragma once

#include <immintrin.h>

#include "../kernels/vectors.h"

namespace eightfold {
namespace {

struct Avx512 : Vectors<64> {
  static constexpr int kTilePixels = 6;
  static constexpr int kTileVectors = 4;
  static constexpr bool kNeedsPairRule = true;
  static constexpr bool kWinograd = true;
  static constexpr int kLargestSlide = 5;

  static EIGHTFOLD_INLINE Int settle(Int value) {
    asm("" : "+v"(value));
    return value;
  }

  static EIGHTFOLD_INLINE Int dot(Int sums, Int codes, Int weights) {
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)codes, (__m512i)weights);
    return dot_shorts(sums, (Int)pairs, (Int)_mm512_set1_epi16(1));
  }

  // Two terms, widened once. There are no registers left for the weights, so they stay in memory.
  static EIGHTFOLD_INLINE Int dot_couple(Int sums, Int a, const Int& a_weights, Int b,
                                         const Int& b_weights) {
    Int first, second;
    asm("vpmaddubsw %4, %3, %1; vpmaddubsw %6, %5, %2; vpaddw %2, %1, %1;"
        "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sums), "=&v"(first), "=&v"(second)
        : "v"(a), "m"(a_weights), "v"(b), "m"(b_weights), "v"(_mm512_set1_epi16(1)));
    return sums;
  }

  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    return settle(sums + (Int)_mm512_madd_epi16((__m512i)a, (__m512i)b));
  }

  static EIGHTFOLD_INLINE Int widen(const uint8_t* from) {
    return (Int)_mm512_cvtepu8_epi32(load<__m128i>(from));
  }

  static EIGHTFOLD_INLINE Shorts widen_to_shorts(const uint8_t* from) {
    return (Shorts)_mm512_cvtepu8_epi16(load<__m256i>(from));
  }

  static EIGHTFOLD_INLINE Float min(Float a, Float b) { return _mm512_min_ps(a, b); }
  static EIGHTFOLD_INLINE Float max(Float a, Float b) { return _mm512_max_ps(a, b); }
  static EIGHTFOLD_INLINE Float fma(Float a, Float b, Float c) { return _mm512_fmadd_ps(a, b, c); }

  struct Clamp {
    EIGHTFOLD_INLINE explicit Clamp(const Rounding& r)
        : high(splat<Float>(float(r.high - r.zero))),
          zero(_mm512_set1_epi16(short(r.zero))),
          low(_mm512_set1_epi8(char(r.low))) {}
    Float high;
    __m512i zero, low;
  };

  // Rounds to codes, in the order that undoes `unpack`. Only the upper bound is applied in float:
  // too low a value converts to INT_MIN, which saturates.
  template <int N>
  static EIGHTFOLD_INLINE Int pack(const Float (&steps)[N], const Clamp& clamp) {
    const auto rounded = [&](int v) { return _mm512_cvtps_epi32(min(steps[v], clamp.high)); };
    const auto shorts = [&](int v) {
      const __m512i pair = _mm512_packs_epi32(rounded(v), rounded(v + 1 < N ? v + 1 : v));
      return _mm512_adds_epi16(pair, clamp.zero);
    };
    const __m512i bytes = _mm512_packus_epi16(shorts(0), shorts(N > 2 ? 2 : 0));
    return (Int)_mm512_max_epu8(bytes, clamp.low);
  }

  template <int N>
  static EIGHTFOLD_INLINE void store_codes(uint8_t* to, const Float (&steps)[N],
                                           const Clamp& clamp) {
    const __m512i codes = transpose_words((__m512i)pack(steps, clamp));
    if constexpr (N == 1) store(to, _mm512_castsi512_si128(codes));
    if constexpr (N == 2 || N == 3) store(to, _mm512_castsi512_si256(codes));
    if constexpr (N == 3) store(to + 32, _mm512_extracti32x4_epi32(codes, 2));
    if constexpr (N == 4) store(to, codes);
  }

  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    const auto spread = [&](int j) { return (Int)transpose_words(load<__m512i>(pixel[j])); };
    Int quads[4];
    unpack(quads, spread(0), spread(1), spread(2), spread(3));
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) store(to + 64 * v, quads[v]);
  }

  // quads[v] holds, from every sixteen bytes of the four, the v-th four of each, side by side.
  static EIGHTFOLD_INLINE void unpack(Int (&quads)[4], Int a, Int b, Int c, Int d) {
    const __m512i ab[2] = {_mm512_unpacklo_epi8((__m512i)a, (__m512i)b),
                           _mm512_unpackhi_epi8((__m512i)a, (__m512i)b)};
    const __m512i cd[2] = {_mm512_unpacklo_epi8((__m512i)c, (__m512i)d),
                           _mm512_unpackhi_epi8((__m512i)c, (__m512i)d)};
    EIGHTFOLD_UNROLL
    for (int half = 0; half < 2; ++half) {
      quads[2 * half] = (Int)_mm512_unpacklo_epi16(ab[half], cd[half]);
      quads[2 * half + 1] = (Int)_mm512_unpackhi_epi16(ab[half], cd[half]);
    }
  }

  // The bytes of a vector from `begin` to `end`, both multiples of 16. The rest are not touched.
  struct Part {
    Part() = default;
    EIGHTFOLD_INLINE Part(ptrdiff_t begin, ptrdiff_t end)
        : words(__mmask16(below(end) & ~below(begin))) {}
    EIGHTFOLD_INLINE Int load(const uint8_t* from, Int fill) const {
      return (Int)_mm512_mask_loadu_epi32((__m512i)fill, words, from);
    }
    EIGHTFOLD_INLINE void store(uint8_t* to, Int bytes) const {
      _mm512_mask_storeu_epi32(to, words, (__m512i)bytes);
    }
    static EIGHTFOLD_INLINE int below(ptrdiff_t byte) {
      return (1 << (lesser<ptrdiff_t>(greater<ptrdiff_t>(byte, 0), 64) >> 2)) - 1;
    }
    __mmask16 words;
  };

  // Packing and unpacking work within 128-bit lanes; this undoes, or prepares for, that order.
  static EIGHTFOLD_INLINE __m512i transpose_words(__m512i words) {
    const Int order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return _mm512_permutexvar_epi32((__m512i)order, words);
  }
};

}  // namespace
}  // namespace eightfold
