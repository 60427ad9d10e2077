#include "window.c"

// Tensors and weights have their channels first, as in ONNX.
typedef struct {
  Window window;
  int32_t groups, filters;
  const float *weights, *bias;
} FloatConv;

static void float_conv(const FloatConv* layer, const float* x, float* y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t depth = layer->window.channels / layer->groups;
  for (int32_t plane = 0; plane < layer->window.images * layer->filters; ++plane) {
    const int32_t filter = plane % layer->filters;
    const int32_t first_plane = plane / (layer->filters / layer->groups) * depth;
    for (int32_t pixel = 0; pixel < rows->outputs * columns->outputs; ++pixel) {
      const Taps down = taps_inside(rows, pixel / columns->outputs);
      const Taps across = taps_inside(columns, pixel % columns->outputs);
      float sum = layer->bias[filter];
      for (int32_t c = 0; c < depth; ++c) {
        for (int32_t i = 0; i < down.count; ++i) {
          const int32_t row = (first_plane + c) * rows->size + down.place + i * rows->dilation;
          const int32_t tap_row = (filter * depth + c) * rows->kernel + down.first + i;
          const float* w = layer->weights + tap_row * columns->kernel + across.first;
          for (int32_t j = 0; j < across.count; ++j) {
            sum += x[row * columns->size + across.place + j * columns->dilation] * w[j];
          }
        }
      }
      *y++ = sum;
    }
  }
}
