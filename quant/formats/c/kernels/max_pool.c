#include "window.c"

typedef struct {
  Window window;
} MaxPool;

static void max_pool(const MaxPool* layer, const int8_t* x, int8_t* restrict y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels;
  for (int32_t line = 0; line < layer->window.images * rows->outputs; ++line) {
    const Taps down = taps_inside(rows, line % rows->outputs);
    for (int32_t column = 0; column < columns->outputs; ++column, y += channels) {
      const Taps across = taps_inside(columns, column);
      for (int32_t c = 0; c < channels; ++c) y[c] = INT8_MIN;
      for (int32_t i = 0; i < down.count; ++i) {
        const int32_t row = line / rows->outputs * rows->size + down.place + i * rows->dilation;
        for (int32_t j = 0; j < across.count; ++j) {
          const int8_t* tap =
              x + (row * columns->size + across.place + j * columns->dilation) * channels;
          for (int32_t c = 0; c < channels; ++c) y[c] = tap[c] > y[c] ? tap[c] : y[c];
        }
      }
    }
  }
}
