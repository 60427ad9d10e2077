#include "rescale.c"

// Over each pixel's channels. powers[d] is 2^30 times the exponential of d steps below zero.
typedef struct {
  int32_t pixels, channels, share_bits, multiplier, shift;
  const int32_t* powers;
  Rounding rounding;
} Softmax;

static void softmax(const Softmax* layer, const int8_t* x, int8_t* restrict y) {
  const int32_t channels = layer->channels;
  for (int32_t pixel = 0; pixel < layer->pixels; ++pixel, x += channels) {
    int32_t top = INT8_MIN;
    uint64_t total = 0;
    for (int32_t c = 0; c < channels; ++c) top = x[c] > top ? x[c] : top;
    for (int32_t c = 0; c < channels; ++c) total += (uint32_t)layer->powers[top - x[c]];
    for (int32_t c = 0; c < channels; ++c) {
      const uint64_t share = ((uint64_t)layer->powers[top - x[c]] << layer->share_bits) / total;
      *y++ = rescale((int64_t)share * layer->multiplier, layer->shift, &layer->rounding);
    }
  }
}
