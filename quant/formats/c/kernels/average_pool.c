#include "rescale.c"
#include "window.c"

// There is a multiplier and a shift for each output pixel, or one for all if `ratio_step` is 0.
typedef struct {
  Window window;
  int32_t input_zero, ratio_step;
  const int32_t* multipliers;
  const uint8_t* shifts;
  Rounding rounding;
} AveragePool;

static void average_pool(const AveragePool* layer, const int8_t* x, int8_t* restrict y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels;
  for (int32_t line = 0; line < layer->window.images * rows->outputs; ++line) {
    const Taps down = taps_inside(rows, line % rows->outputs);
    const int32_t row = line / rows->outputs * rows->size + down.place;
    for (int32_t column = 0; column < columns->outputs; ++column) {
      const Taps across = taps_inside(columns, column);
      const int32_t ratio = (line % rows->outputs * columns->outputs + column) * layer->ratio_step;
      for (int32_t c = 0; c < channels; ++c) {
        int32_t sum = -layer->input_zero * down.count * across.count;
        for (int32_t i = 0; i < down.count; ++i) {
          const int32_t first = (row + i * rows->dilation) * columns->size + across.place;
          for (int32_t j = 0; j < across.count; ++j) {
            sum += x[(first + j * columns->dilation) * channels + c];
          }
        }
        *y++ = rescale((int64_t)sum * layer->multipliers[ratio], layer->shifts[ratio],
                       &layer->rounding);
      }
    }
  }
}
