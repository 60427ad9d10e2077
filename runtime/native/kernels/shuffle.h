// Kernels built on byte shuffles, for which vector operators have no portable spelling.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../core/x86_features.h"
#include "operands.h"
#include "vectors.h"

namespace eightfold {
namespace {

// from[picks[i]], or 0 where the pick is ChannelPiece::kNone.
EIGHTFOLD_INLINE Granule pick_bytes(Granule from, Granule picks) {
#if defined(__AVX2__)
  return (Granule)_mm_shuffle_epi8((__m128i)from, (__m128i)picks);
#elif defined(__aarch64__)
  return (Granule)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)picks);
#else
  Granule picked{};
  for (int i = 0; i < kChannelGranule; ++i) {
    if (picks[i] < kChannelGranule) picked[i] = from[picks[i]];
  }
  return picked;
#endif
}

template <class V>
void select_channels(const PixelRun& arguments, const ChannelPiece* pieces, int count) {
  const PixelRun run = arguments;
  for (int i = 0; i < run.pixels; ++i) {
    const uint8_t* from = run.input + i * run.input_pitch;
    uint8_t* to = run.output + i * run.output_pitch;
    Granule granule{};
    for (const ChannelPiece* piece = pieces; piece < pieces + count; ++piece) {
      granule |= pick_bytes(load<Granule>(from + piece->offset), load<Granule>(piece->picks));
      if (piece->ends_granule) {
        store(to, granule);
        to += kChannelGranule;
        granule = Granule{};
      }
    }
  }
}

// Writes table(input), a vector of Bytes at a time.
template <class Bytes, class Table>
EIGHTFOLD_INLINE void map_bytes(const PixelRun run, const Table& table) {
  constexpr int kSize = sizeof(Bytes);
  for (int i = 0; i < run.pixels; ++i) {
    const uint8_t* from = run.input + i * run.input_pitch;
    uint8_t* to = run.output + i * run.output_pitch;
    int c = 0;
    for (; c + kSize <= run.channels; c += kSize) store(to + c, table(load<Bytes>(from + c)));
    if (c == run.channels) continue;
    uint8_t last[kSize];
    store(last, table(load<Bytes>(from + c)));
    for (int j = 0; c + j < run.channels; j += kChannelGranule) {
      store(to + c + j, load<Granule>(last + j));
    }
  }
}

#if defined(__AVX512BW__)

// Without VBMI: a code's pair of entries is one of 128 words, and its lowest bit chooses.
template <class V>
void lookup(const PixelRun& run, const uint8_t* table) {
  __m512i quarters[4];
  for (int i = 0; i < 4; ++i) quarters[i] = load<__m512i>(table + 64 * i);
#if defined(__AVX512VNNI__)
  if (x86_features().avx512_vbmi) {  // every CPU with VNNI but Cascade and Cooper Lake
    return map_bytes<__m512i>(run, [&](__m512i codes) {
      __m512i low = codes, high = codes;
      asm("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
      asm("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
      return _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), low, high);
    });
  }
#endif
  const auto in_low_bytes = [&](__m512i codes) {
    const __m512i pair = _mm512_srli_epi16(codes, 1);
    const __m512i words =
        _mm512_mask_blend_epi16(_mm512_test_epi16_mask(codes, _mm512_set1_epi16(128)),
                                _mm512_permutex2var_epi16(quarters[0], pair, quarters[1]),
                                _mm512_permutex2var_epi16(quarters[2], pair, quarters[3]));
    const __mmask32 odd = _mm512_test_epi16_mask(codes, _mm512_set1_epi16(1));
    return _mm512_mask_srli_epi16(words, odd, words, 8);
  };
  map_bytes<__m512i>(run, [&](__m512i codes) {
    const __m512i high = _mm512_slli_epi16(in_low_bytes(_mm512_srli_epi16(codes, 8)), 8);
    return _mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAA, in_low_bytes(codes), high);
  });
}

#elif defined(__AVX2__)

// A shuffle gives 0 for a negative index. As the index falls by 16 at a time, a code in row r of
// its half of the table meets rows 0 to r, so each row is stored as its difference from the last.
template <class V>
void lookup(const PixelRun& run, const uint8_t* table) {
  __m256i rows[16];
  for (int r = 0; r < 16; ++r) {
    const Granule before = r % 8 ? load<Granule>(table + 16 * r - 16) : Granule{};
    rows[r] = _mm256_broadcastsi128_si256((__m128i)(load<Granule>(table + 16 * r) ^ before));
  }
  map_bytes<__m256i>(run, [&](__m256i codes) {
    __m256i index = codes & _mm256_set1_epi8(127), low{}, high{};
    EIGHTFOLD_UNROLL
    for (int r = 0; r < 8; ++r) {
      low ^= _mm256_shuffle_epi8(rows[r], index);
      high ^= _mm256_shuffle_epi8(rows[r + 8], index);
      index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
    }
    return _mm256_blendv_epi8(low, high, codes);
  });
}

#elif defined(__aarch64__)

template <class V>
void lookup(const PixelRun& run, const uint8_t* table) {
  const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64);
  const uint8x16x4_t third = vld1q_u8_x4(table + 128), fourth = vld1q_u8_x4(table + 192);
  map_bytes<uint8x16_t>(run, [&](uint8x16_t codes) {
    return vqtbl4q_u8(first, codes) | vqtbl4q_u8(second, codes ^ vdupq_n_u8(64)) |
           vqtbl4q_u8(third, codes ^ vdupq_n_u8(128)) | vqtbl4q_u8(fourth, codes ^ vdupq_n_u8(192));
  });
}

#else

template <class V>
void lookup(const PixelRun& run, const uint8_t* table) {
  map_bytes<Granule>(run, [&](Granule codes) {
    for (int i = 0; i < kChannelGranule; ++i) codes[i] = table[codes[i]];
    return codes;
  });
}

#endif

}  // namespace
}  // namespace eightfold
