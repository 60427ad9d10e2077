#include "pairing.c"
#include "rescale.c"

typedef struct {
  Pairing pairing;
  int32_t a_zero, b_zero, multiplier, shift;
  Rounding rounding;
} Multiply;

static void multiply(const Multiply* layer, const int8_t* a, const int8_t* b, int8_t* restrict y) {
  const Pairing* pairing = &layer->pairing;
  for (int32_t image = 0; image < pairing->images; ++image) {
    for (int32_t pixel = 0; pixel < pairing->pixels; ++pixel) {
      const int8_t* u = a + pixel_start(&pairing->a, image, pixel);
      const int8_t* v = b + pixel_start(&pairing->b, image, pixel);
      for (int32_t c = 0; c < pairing->channels; ++c) {
        const int32_t product = (u[c * pairing->a.channel] - layer->a_zero) *
                                (v[c * pairing->b.channel] - layer->b_zero);
        *y++ = rescale((int64_t)product * layer->multiplier, layer->shift, &layer->rounding);
      }
    }
  }
}
