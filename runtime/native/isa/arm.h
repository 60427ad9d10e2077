// What the three Arm64 instruction sets share. portable.cpp says what each operation means.
#pragma once

#include <arm_neon.h>

#include "../kernels/table.h"
#include "arm_loops.h"

namespace eightfold {
namespace {

struct Arm : Vectors<16> {
  static constexpr int kTilePixels = 6;
  static constexpr int kTileVectors = 4;
  static constexpr bool kNeedsPairRule = false;
  static constexpr bool kWinograd = false;
  static constexpr bool kAccumulates = true;

  // An index of 16 or more gives zero.
  static EIGHTFOLD_INLINE Int shuffle(Int bytes, Bytes order) {
    return (Int)vqtbl1q_u8((uint8x16_t)bytes, order);
  }

  static EIGHTFOLD_INLINE Int widen(const uint8_t* from) {
    return shuffle(load_word(from), (Bytes)(Int{0, 1, 2, 3} | 0xFFFFFF00));
  }

  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    const int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    const int32x4_t low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
    return sums + (Int)vpaddq_s32(low, vmull_high_s16(left, right));
  }

  // These give b for a quiet NaN, and `a` always comes from arithmetic, which makes no other kind.
  static EIGHTFOLD_INLINE Float min(Float a, Float b) { return vminnmq_f32(a, b); }
  static EIGHTFOLD_INLINE Float max(Float a, Float b) { return vmaxnmq_f32(a, b); }
  static EIGHTFOLD_INLINE Float fma(Float a, Float b, Float c) { return vfmaq_f32(c, a, b); }

  struct Clamp {
    EIGHTFOLD_INLINE explicit Clamp(const Rounding& r)
        : zero(vdupq_n_s16(int16_t(r.zero))),
          low(vdupq_n_u8(uint8_t(r.low))),
          high(vdupq_n_u8(uint8_t(r.high))) {}
    int16x8_t zero;
    uint8x16_t low, high;
  };

  // The conversion and every narrowing saturate, so both bounds can wait for the bytes.
  template <int N>
  static EIGHTFOLD_INLINE void store_codes(uint8_t* to, const Float (&steps)[N],
                                           const Clamp& clamp) {
    const auto shorts = [&](int v) {
      const int16x4_t first = vqmovn_s32(vcvtnq_s32_f32(steps[v]));
      const int32x4_t second = vcvtnq_s32_f32(steps[v + 1 < N ? v + 1 : v]);
      return vqaddq_s16(vqmovn_high_s32(first, second), clamp.zero);
    };
    const uint8x16_t bytes = vqmovun_high_s16(vqmovun_s16(shorts(0)), shorts(N > 2 ? 2 : 0));
    const Int codes = (Int)vminq_u8(vmaxq_u8(bytes, clamp.low), clamp.high);
    if constexpr (N == 1 || N == 3) store(to + 4 * (N - 1), uint32_t(codes[N - 1]));
    if constexpr (N == 2 || N == 3) store(to, vget_low_u32((uint32x4_t)codes));
    if constexpr (N == 4) store(to, codes);
  }

  // Two pixels' first 16 channels as [channel][2], with kFlip xored in.
  template <uint8_t kFlip>
  static EIGHTFOLD_INLINE uint8x16x2_t zip_pixels(const uint8_t* first, const uint8_t* second) {
    return vzipq_u8((uint8x16_t)(load<Bytes>(first) ^ kFlip),
                    (uint8x16_t)(load<Bytes>(second) ^ kFlip));
  }

  template <int N, uint8_t kFlip>
  static EIGHTFOLD_INLINE void store_quads(uint8_t* to, const uint8_t* const (&pixel)[4]) {
    const uint8x16x2_t left = zip_pixels<kFlip>(pixel[0], pixel[1]);
    const uint8x16x2_t right = zip_pixels<kFlip>(pixel[2], pixel[3]);
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      const auto a = (uint16x8_t)left.val[v / 2], b = (uint16x8_t)right.val[v / 2];
      store(to + 16 * v, v % 2 ? vzip2q_u16(a, b) : vzip1q_u16(a, b));
    }
  }

  static void to_signed(const uint8_t* from, ptrdiff_t size, uint8_t* to) {
    for (ptrdiff_t at = 0; at < size; at += kOverRead) {
      Bytes codes[kOverRead / 16];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < kOverRead / 16; ++v) codes[v] = load<Bytes>(from + at + 16 * v);
      EIGHTFOLD_UNROLL
      for (int v = 0; v < kOverRead / 16; ++v) store(to + at + 16 * v, codes[v] ^ 128);
    }
  }
};

}  // namespace
}  // namespace eightfold
