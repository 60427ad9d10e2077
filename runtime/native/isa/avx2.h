// Traits for AVX2 with FMA. portable.cpp says what each operation means.
#pragma once

#include <immintrin.h>

#include "../kernels/vectors.h"

namespace eightfold {
namespace {

struct Avx2 : Vectors<32> {
  static constexpr int kTilePixels = 5;
  static constexpr int kTileVectors = 2;
  static constexpr bool kNeedsPairRule = true;
  static constexpr bool kWinograd = true;
  static constexpr int kLargestSlide = 3;

  static EIGHTFOLD_INLINE Int settle(Int value) {
    asm("" : "+x"(value));
    return value;
  }

  static EIGHTFOLD_INLINE Int dot(Int sums, Int codes, Int weights) {
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, (__m256i)weights);
    return dot_shorts(sums, (Int)pairs, (Int)_mm256_set1_epi16(1));
  }

  // Two terms, widened once. There are no registers left for the weights, so they stay in memory.
  static EIGHTFOLD_INLINE Int dot_couple(Int sums, Int a, const Int& a_weights, Int b,
                                         const Int& b_weights) {
    Int first, second;
    asm("vpmaddubsw %4, %3, %1; vpmaddubsw %6, %5, %2; vpaddw %2, %1, %1;"
        "vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
        : "+x"(sums), "=&x"(first), "=&x"(second)
        : "x"(a), "m"(a_weights), "x"(b), "m"(b_weights), "x"(_mm256_set1_epi16(1)));
    return sums;
  }

  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    return settle(sums + (Int)_mm256_madd_epi16((__m256i)a, (__m256i)b));
  }

  static EIGHTFOLD_INLINE Int widen(const uint8_t* from) {
    return (Int)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
  }

  static EIGHTFOLD_INLINE Shorts widen_to_shorts(const uint8_t* from) {
    return (Shorts)_mm256_cvtepu8_epi16(load<__m128i>(from));
  }

  static EIGHTFOLD_INLINE Float min(Float a, Float b) { return _mm256_min_ps(a, b); }
  static EIGHTFOLD_INLINE Float max(Float a, Float b) { return _mm256_max_ps(a, b); }
  static EIGHTFOLD_INLINE Float fma(Float a, Float b, Float c) { return _mm256_fmadd_ps(a, b, c); }

  struct Clamp {
    EIGHTFOLD_INLINE explicit Clamp(const Rounding& r)
        : high(splat<Float>(float(r.high - r.zero))),
          zero(_mm256_set1_epi16(short(r.zero))),
          low(_mm_set1_epi8(char(r.low))) {}
    Float high;
    __m256i zero;
    __m128i low;
  };

  // Only the upper bound is applied in float: too low a value converts to INT_MIN, which saturates.
  template <int N>
  static EIGHTFOLD_INLINE void store_codes(uint8_t* to, const Float (&steps)[N],
                                           const Clamp& clamp) {
    const __m256i first = _mm256_cvtps_epi32(min(steps[0], clamp.high));
    const __m256i second = _mm256_cvtps_epi32(min(steps[N - 1], clamp.high));
    const __m256i shorts = _mm256_adds_epi16(_mm256_packs_epi32(first, second), clamp.zero);
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    const __m128i codes = _mm_max_epu8(_mm_shuffle_epi32(bytes, 0xD8), clamp.low);
    __builtin_memcpy(to, &codes, N * kLanes);
  }

  template <int N>
  static EIGHTFOLD_INLINE void interleave(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    const auto pair = [&](int j) {  // channels 0-3 and 8-11 in the low half, the rest in the high
      const __m256i order = _mm256_setr_epi32(0, 2, 0, 0, 1, 3, 0, 0);
      const auto spread = [&](const uint8_t* from) {
        return _mm256_permutevar8x32_epi32(_mm256_castsi128_si256(load<__m128i>(from)), order);
      };
      return _mm256_unpacklo_epi8(spread(pixel[j]), spread(pixel[j + 1]));
    };
    const __m256i left = pair(0), right = pair(2);
    store(to, _mm256_unpacklo_epi16(left, right));
    if constexpr (N == 2) store(to + 32, _mm256_unpackhi_epi16(left, right));
  }

  // avx512.h explains these three.
  static EIGHTFOLD_INLINE void unpack(Int (&quads)[4], Int a, Int b, Int c, Int d) {
    const __m256i ab[2] = {_mm256_unpacklo_epi8((__m256i)a, (__m256i)b),
                           _mm256_unpackhi_epi8((__m256i)a, (__m256i)b)};
    const __m256i cd[2] = {_mm256_unpacklo_epi8((__m256i)c, (__m256i)d),
                           _mm256_unpackhi_epi8((__m256i)c, (__m256i)d)};
    EIGHTFOLD_UNROLL
    for (int half = 0; half < 2; ++half) {
      quads[2 * half] = (Int)_mm256_unpacklo_epi16(ab[half], cd[half]);
      quads[2 * half + 1] = (Int)_mm256_unpackhi_epi16(ab[half], cd[half]);
    }
  }

  static EIGHTFOLD_INLINE Int pack(const Float (&steps)[4], const Clamp& clamp) {
    const auto rounded = [&](int v) { return _mm256_cvtps_epi32(min(steps[v], clamp.high)); };
    const auto shorts = [&](int v) {
      return _mm256_adds_epi16(_mm256_packs_epi32(rounded(v), rounded(v + 1)), clamp.zero);
    };
    return (Int)_mm256_max_epu8(_mm256_packus_epi16(shorts(0), shorts(2)),
                                _mm256_broadcastsi128_si256(clamp.low));
  }

  static EIGHTFOLD_INLINE Int join(Granule low, Granule high) {
    return (Int)_mm256_set_m128i((__m128i)high, (__m128i)low);
  }

  // Whole halves only, since masked stores are slow on some of these CPUs.
  struct Part {
    Part() = default;
    EIGHTFOLD_INLINE Part(ptrdiff_t begin, ptrdiff_t end)
        : low(begin <= 0 && end >= 16), high(begin <= 16 && end >= 32) {}
    EIGHTFOLD_INLINE Int load(const uint8_t* from, Int fill) const {
      const auto half = [&](bool inside, int at) {
        return inside ? _mm_loadu_si128((const __m128i*)(from + at))
                      : _mm256_castsi256_si128((__m256i)fill);
      };
      return (Int)_mm256_set_m128i(half(high, 16), half(low, 0));
    }
    EIGHTFOLD_INLINE void store(uint8_t* to, Int bytes) const {
      if (low) _mm_storeu_si128((__m128i*)to, _mm256_castsi256_si128((__m256i)bytes));
      if (high) _mm_storeu_si128((__m128i*)(to + 16), _mm256_extracti128_si256((__m256i)bytes, 1));
    }
    bool low, high;
  };
};

}  // namespace
}  // namespace eightfold
