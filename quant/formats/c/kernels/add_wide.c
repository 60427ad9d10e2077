#include "pairing.c"
#include "rescale.c"

// An addition in 64 bits, with a multiplier for each channel of a, which is int8 codes or a
// convolution's int32 sums.
typedef struct {
  Pairing pairing;
  const int64_t* a_multipliers;
  int64_t b_multiplier, offset;
  int32_t shift, a_is_sums;
  Rounding rounding;
} AddWide;

static void add_wide(const AddWide* layer, const void* a, const int8_t* b, int8_t* restrict y) {
  const Pairing* pairing = &layer->pairing;
  for (int32_t image = 0; image < pairing->images; ++image) {
    for (int32_t pixel = 0; pixel < pairing->pixels; ++pixel) {
      const int32_t i = pixel_start(&pairing->a, image, pixel);
      const int8_t* v = b + pixel_start(&pairing->b, image, pixel);
      for (int32_t c = 0; c < pairing->channels; ++c) {
        const int32_t u = layer->a_is_sums ? ((const int32_t*)a)[i + c] : ((const int8_t*)a)[i + c];
        const int64_t sum =
            u * layer->a_multipliers[c] + v[c] * layer->b_multiplier + layer->offset;
        *y++ = rescale(sum, layer->shift, &layer->rounding);
      }
    }
  }
}
