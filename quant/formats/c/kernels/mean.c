#include "codes.c"

// Each channel's mean over an image, where the input or the output has 16 bits.
typedef struct {
  int32_t images, pixels, channels, zero, multiplier, shift;
  Width width;
  Target target;
} Mean;

static void mean(const Mean* layer, const void* x, void* y) {
  for (int32_t i = 0; i < layer->images * layer->channels; ++i) {
    int32_t at = i / layer->channels * layer->pixels * layer->channels + i % layer->channels;
    int64_t sum = 0;
    for (int32_t pixel = 0; pixel < layer->pixels; ++pixel, at += layer->channels) {
      sum += code_at(x, at, layer->width) - layer->zero;
    }
    put_code(y, i, shifted(sum * layer->multiplier, layer->shift), &layer->target);
  }
}
