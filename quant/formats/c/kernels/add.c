#include "cpu.c"
#include "pairing.c"
#include "rounding.c"

// (a * a_multiplier + b * b_multiplier + offset) / 2^shift, with ties to even. It fits 32 bits.
// Both operands have every channel.
typedef struct {
  Pairing pairing;
  int32_t a_multiplier, b_multiplier, offset, shift;
  Rounding rounding;
} Add;

#ifdef HAS_HELIUM
// Adds all but the last `count % 4` channels, and returns how many that was.
NEVER_INLINE int32_t add_fours(const Add* restrict layer, const int8_t* a, const int8_t* b,
                               int8_t* restrict y, int32_t count) {
  const int32_t nearly_half = ((int32_t)1 << (layer->shift - 1)) - 1;
  const int32x4_t down = vdupq_n_s32(-layer->shift), one = vdupq_n_s32(1);
  const int32x4_t low = vdupq_n_s32(layer->rounding.low), high = vdupq_n_s32(layer->rounding.high);
  for (int32_t left = count / 4; left; --left, a += 4, b += 4, y += 4) {
    int32x4_t sum = vaddq_n_s32(vmulq_n_s32(vldrbq_s32(a), layer->a_multiplier), layer->offset);
    sum = vmlaq_n_s32(sum, vldrbq_s32(b), layer->b_multiplier);
    sum = vaddq_s32(vaddq_n_s32(sum, nearly_half), vandq_s32(vshlq_s32(sum, down), one));
    const int32x4_t codes = vaddq_n_s32(vshlq_s32(sum, down), layer->rounding.zero);
    vstrbq_s32(y, vminq_s32(vmaxq_s32(codes, low), high));
  }
  return count & ~3;
}
#endif

static void add(const Add* restrict layer, const int8_t* a, const int8_t* b, int8_t* restrict y) {
  const Pairing* pairing = &layer->pairing;
  const int32_t shift = layer->shift, nearly_half = ((int32_t)1 << (shift - 1)) - 1;
  for (int32_t image = 0; image < pairing->images; ++image) {
    for (int32_t pixel = 0; pixel < pairing->pixels; ++pixel, y += pairing->channels) {
      const int8_t* u = a + pixel_start(&pairing->a, image, pixel);
      const int8_t* v = b + pixel_start(&pairing->b, image, pixel);
      int32_t c = 0;
#ifdef HAS_HELIUM
      c = add_fours(layer, u, v, y, pairing->channels);
#endif
      for (; c < pairing->channels; ++c) {
        const int32_t sum = u[c] * layer->a_multiplier + v[c] * layer->b_multiplier + layer->offset;
        y[c] = saturate((sum + nearly_half + ((sum >> shift) & 1)) >> shift, &layer->rounding);
      }
    }
  }
}
