// AVX-512 VNNI, arranged for AMD's Zen 4 and later. They have two vector pipes that add but do not
// multiply, so work is moved from the multipliers to those.
#include "../kernels/table.h"
#include "avx512vnni.h"

namespace eightfold {
namespace {

struct Avx512Zen : Avx512Vnni {
  static constexpr bool kFoldsTerms = true;

  // For four positions of a tile: the sum over its pairs of terms of one term times the other.
  static EIGHTFOLD_INLINE void find_excess(const uint8_t* from, ptrdiff_t position_bytes, int terms,
                                           int32_t* to) {
    const auto evens = [](Int a, Int b) {
      return (Int)_mm512_shuffle_ps((Float)a, (Float)b, 0x88);
    };
    const auto odds = [](Int a, Int b) { return (Int)_mm512_shuffle_ps((Float)a, (Float)b, 0xDD); };
    Int sums[2] = {};
    for (; terms > 0; terms -= kLanes, from += sizeof(Int)) {
      const __mmask16 used = __mmask16(terms < kLanes ? (1 << terms) - 1 : -1);
      EIGHTFOLD_UNROLL
      for (int i = 0; i < 2; ++i) {
        const Int a = (Int)_mm512_maskz_loadu_epi32(used, from + 2 * i * position_bytes);
        const Int b = (Int)_mm512_maskz_loadu_epi32(used, from + (2 * i + 1) * position_bytes);
        sums[i] = dot_shorts(sums[i], evens(a, b), odds(a, b));
      }
    }
    const __m512i quarters = (__m512i)(evens(sums[0], sums[1]) + odds(sums[0], sums[1]));
    const __m256i halves =
        _mm256_add_epi32(_mm512_castsi512_si256(quarters), _mm512_extracti64x4_epi64(quarters, 1));
    store(to, _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
  }
};

}  // namespace

Kernels for_zen(Kernels kernels) {
  set_winograd<Avx512Zen>(kernels);
  return kernels;
}

}  // namespace eightfold
