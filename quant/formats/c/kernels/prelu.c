#include "rescale.c"

// Negative inputs take `slopes` ratios in turn. The others take the one that follows those.
typedef struct {
  int32_t size, slopes, input_zero;
  const int32_t* multipliers;
  const uint8_t* shifts;
  Rounding rounding;
} Prelu;

static void prelu(const Prelu* layer, const int8_t* x, int8_t* restrict y) {
  for (int32_t start = 0; start < layer->size; start += layer->slopes) {
    for (int32_t k = 0; k < layer->slopes; ++k) {
      const int32_t value = x[start + k] - layer->input_zero, ratio = value < 0 ? k : layer->slopes;
      *y++ = rescale((int64_t)value * layer->multipliers[ratio], layer->shifts[ratio],
                     &layer->rounding);
    }
  }
}
