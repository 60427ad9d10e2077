#include "axis.c"

// (x - zero) * scale + addend within bounds, of int8 codes or of int32 sums.
typedef struct {
  Axis axis;
  const float *scales, *addends;
  float low, high;
  int32_t zero, is_sums;
} Dequantize;

static void dequantize(const Dequantize* layer, const void* x, float* y) {
  int32_t i = 0;
  for (int32_t line = 0; line < layer->axis.outer * layer->axis.size; ++line) {
    const int32_t c = line % layer->axis.size;
    for (int32_t k = 0; k < layer->axis.inner; ++k, ++i) {
      const int32_t code = layer->is_sums ? ((const int32_t*)x)[i] : ((const int8_t*)x)[i];
      const float product = (float)(code - layer->zero) * layer->scales[c];
      const float real = product + layer->addends[c];
      y[i] = real < layer->low ? layer->low : real > layer->high ? layer->high : real;
    }
  }
}
