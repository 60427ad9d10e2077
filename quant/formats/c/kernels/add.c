#include "pairing.c"
#include "rounding.c"

// (a * a_multiplier + b * b_multiplier + offset) / 2^shift, with ties to even. It fits 32 bits.
// Both operands have every channel.
typedef struct {
  Pairing pairing;
  int32_t a_multiplier, b_multiplier, offset, shift;
  Rounding rounding;
} Add;

static void add(const Add* restrict layer, const int8_t* a, const int8_t* b, int8_t* restrict y) {
  const Pairing* pairing = &layer->pairing;
  const int32_t shift = layer->shift, nearly_half = ((int32_t)1 << (shift - 1)) - 1;
  for (int32_t image = 0; image < pairing->images; ++image) {
    for (int32_t pixel = 0; pixel < pairing->pixels; ++pixel, y += pairing->channels) {
      const int8_t* u = a + pixel_start(&pairing->a, image, pixel);
      const int8_t* v = b + pixel_start(&pairing->b, image, pixel);
      for (int32_t c = 0; c < pairing->channels; ++c) {
        const int32_t sum = u[c] * layer->a_multiplier + v[c] * layer->b_multiplier + layer->offset;
        y[c] = saturate((sum + nearly_half + ((sum >> shift) & 1)) >> shift, &layer->rounding);
      }
    }
  }
}
