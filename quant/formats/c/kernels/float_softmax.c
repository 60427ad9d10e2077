#include "axis.c"
#include "exponential.c"
#include "logarithm.c"

typedef struct {
  Axis axis;
  int32_t gives_logarithms;
} FloatSoftmax;

static void float_softmax(const FloatSoftmax* layer, const float* x, float* y) {
  const int32_t step = layer->axis.inner, span = layer->axis.size * step;
  for (int32_t line = 0; line < layer->axis.outer * step; ++line) {
    const int32_t first = line / step * span + line % step, end = first + span;
    float top = x[first], total = 0.0f, log_total;
    for (int32_t i = first; i < end; i += step) top = x[i] > top ? x[i] : top;
    for (int32_t i = first; i < end; i += step) total += y[i] = exponential(x[i] - top);
    log_total = logarithm(total);
    for (int32_t i = first; i < end; i += step) {
      y[i] = layer->gives_logarithms ? x[i] - top - log_total : y[i] / total;
    }
  }
}
