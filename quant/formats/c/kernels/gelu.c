#include "codes.c"

// GELU of a layer's sums. `line` gives its input in 4096ths. `shares` is the normal distribution
// function from -4 to 4, in 256 steps and times 2^15. `gains` gives the output's steps.
typedef struct {
  int32_t pixels, channels;
  Line line, gains;
  const uint16_t* shares;
  Target target;
} Gelu;

static void gelu(const Gelu* layer, const int32_t* sums, void* y) {
  for (int32_t pixel = 0, i = 0; pixel < layer->pixels; ++pixel) {
    for (int32_t c = 0; c < layer->channels; ++c, ++i) {
      const int64_t x = within(on_line(&layer->line, c, sums[i], 0), -16384, INT32_MAX);
      const int32_t place = (int32_t)(x < 16384 ? x : 16383) + 16384;
      const int32_t below = layer->shares[place >> 7], above = layer->shares[(place >> 7) + 1];
      const int32_t share = below + ((above - below) * (place & 127) >> 7);
      put_code(y, i, on_line(&layer->gains, c, shifted(x * share, 15), 0), &layer->target);
    }
  }
}
