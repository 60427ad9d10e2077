#include "codes.c"
#include "pairing.c"

// A line of a, plus b * b_multiplier.
typedef struct {
  Pairing pairing;
  Width a_width, b_width;
  int32_t a_zero, b_zero;
  int64_t b_multiplier;
  Line line;
  Target target;
} Mix;

static void mix(const Mix* layer, const void* a, const void* b, void* y) {
  const Pairing* pairing = &layer->pairing;
  for (int32_t image = 0, i = 0; image < pairing->images; ++image) {
    for (int32_t pixel = 0; pixel < pairing->pixels; ++pixel) {
      const int32_t other = pixel_start(&pairing->b, image, pixel);
      for (int32_t c = 0; c < pairing->channels; ++c, ++i) {
        const int64_t u = (int64_t)code_at(a, i, layer->a_width) - layer->a_zero;
        const int64_t v = (int64_t)code_at(b, other + c, layer->b_width) - layer->b_zero;
        put_code(y, i, on_line(&layer->line, c, u, v * layer->b_multiplier), &layer->target);
      }
    }
  }
}
