#include "axis.c"

// A linear resize along one axis. Each output has two inputs, and a weight for the second.
typedef struct {
  Axis axis;
  int32_t outputs;
  const int32_t* pairs;
  const float* weights;
} FloatBlend;

static void float_blend(const FloatBlend* layer, const float* x, float* y) {
  const int32_t inner = layer->axis.inner;
  for (int32_t i = 0; i < layer->axis.outer; ++i, x += layer->axis.size * inner) {
    for (int32_t j = 0; j < layer->outputs; ++j) {
      const float *a = x + layer->pairs[2 * j] * inner, *b = x + layer->pairs[2 * j + 1] * inner;
      for (int32_t k = 0; k < inner; ++k) {
        const float change = (b[k] - a[k]) * layer->weights[j];
        *y++ = a[k] + change;
      }
    }
  }
}
