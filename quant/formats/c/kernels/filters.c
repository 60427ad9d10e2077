#include "cpu.c"

// `bias` and `ratios` have an entry for each filter. A ratio is multiplier / 2^shift in one word:
// the multiplier comes from a float32, which leaves its low bits free for the shift.
typedef struct {
  int32_t input_zero, output_zero;
  const int8_t* weights;  // WORD_ALIGNED
  const int32_t *bias, *ratios;
} Filters;

enum { SHIFT_MASK = 127 };

ALWAYS_INLINE int32_t wrapping_add(int32_t a, int32_t b) {
  return (int32_t)((uint32_t)a + (uint32_t)b);
}

// sum * ratio as a code, with ties going up. The shift must be above 32, as nearly every filter's
// is. The product's low word then cannot matter.
ALWAYS_INLINE int32_t requantize_gentle(int32_t sum, int32_t ratio, int32_t zero) {
  const int32_t multiplier = ratio & ~SHIFT_MASK, shift = (ratio & SHIFT_MASK) - 33;
  int32_t code;
#ifdef HAS_DSP
  __asm__("smmul %0, %1, %2" : "=r"(code) : "r"(sum), "r"(multiplier));
  __asm__("ssat %0, #8, %1, asr #1" : "=r"(code) : "r"((code >> shift) + (2 * zero + 1)));
  return code;
#else
  code = (int32_t)(((int64_t)sum * multiplier) >> 32);
  code = ((code >> shift) + (2 * zero + 1)) >> 1;
  code = code < INT8_MIN ? INT8_MIN : code;
  return code > INT8_MAX ? INT8_MAX : code;
#endif
}

// The same for the other shifts. Their ratios are 1/4 or more, so a sum of 1023 already saturates.
NEVER_INLINE int32_t requantize_steep(int32_t sum, int32_t ratio, int32_t zero) {
  const int32_t shift = ratio & SHIFT_MASK;
  sum = sum < -1024 ? -1024 : sum > 1023 ? 1023 : sum;
  sum *= (int32_t)1 << (33 - (shift < 22 ? 22 : shift));  // 2^11 saturates any sum but 0
  return requantize_gentle(sum, ratio - shift + 33, zero);
}

ALWAYS_INLINE int32_t requantize(int32_t sum, int32_t ratio, int32_t zero) {
  return (ratio & SHIFT_MASK) > 32 ? requantize_gentle(sum, ratio, zero)
                                   : requantize_steep(sum, ratio, zero);
}

#ifdef HAS_HELIUM
// Four filters' ratios, as 2^up * multipliers / 2^32 * 2^down with `down` below 0.
typedef struct {
  int32x4_t up, multipliers, down;
} Ratios;

ALWAYS_INLINE Ratios load_ratios(const int32_t* packed) {
  const int32x4_t words = vldrwq_s32(packed), multipliers = vbicq_n_s32(words, SHIFT_MASK);
  const int32x4_t exponents = vaddq_n_s32(vsubq_s32(multipliers, words), 32);
  Ratios ratios;
  ratios.multipliers = multipliers;
  ratios.down = vminq_s32(exponents, vdupq_n_s32(-1));
  ratios.up = vsubq_s32(exponents, ratios.down);
  return ratios;
}

// As `requantize`, but not yet saturated. A sum that `up` saturates is far outside int8 either way.
ALWAYS_INLINE int32x4_t requantize_4(int32x4_t sums, const Ratios* ratios, int32_t zero) {
  const int32x4_t high = vmulhq_s32(vqshlq_s32(sums, ratios->up), ratios->multipliers);
  return vaddq_n_s32(vrshlq_s32(high, ratios->down), zero);
}
#endif
