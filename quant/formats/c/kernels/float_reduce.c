#include "axis.c"

// The largest value along the axis, or the sum times `factor`.
typedef struct {
  Axis axis;
  int32_t takes_largest;
  float factor;
} FloatReduce;

static void float_reduce(const FloatReduce* layer, const float* x, float* y) {
  const int32_t step = layer->axis.inner, span = layer->axis.size * step;
  for (int32_t line = 0; line < layer->axis.outer * step; ++line) {
    const int32_t first = line / step * span + line % step;
    float result = x[first];
    for (int32_t i = first + step; i < first + span; i += step) {
      result = !layer->takes_largest ? result + x[i] : x[i] > result ? x[i] : result;
    }
    y[line] = result * layer->factor;
  }
}
