#include "rescale.c"

// For each output along one axis: the two inputs around it, and the weight of the second.
typedef struct {
  int32_t size, outputs;
  const int32_t* pairs;
  const int16_t* weights;
} Neighbours;

typedef struct {
  int32_t images, channels;
  Neighbours rows, columns;
  int32_t whole_weight, input_zero, multiplier, shift;
  Rounding rounding;
} ResizeLinear;

static void resize_linear(const ResizeLinear* layer, const int8_t* x, int8_t* restrict y) {
  const Neighbours *rows = &layer->rows, *columns = &layer->columns;
  const int32_t channels = layer->channels, whole = layer->whole_weight, zero = layer->input_zero;
  for (int32_t line = 0; line < layer->images * rows->outputs; ++line) {
    const int32_t row = line % rows->outputs, top = line / rows->outputs * rows->size;
    const int8_t* upper = x + (top + rows->pairs[2 * row]) * columns->size * channels;
    const int8_t* lower = x + (top + rows->pairs[2 * row + 1]) * columns->size * channels;
    for (int32_t column = 0; column < columns->outputs; ++column) {
      const int32_t left = columns->pairs[2 * column] * channels;
      const int32_t right = columns->pairs[2 * column + 1] * channels;
      const int32_t across = columns->weights[column], down = rows->weights[row];
      for (int32_t c = 0; c < channels; ++c) {
        const int32_t a =
            (upper[left + c] - zero) * (whole - across) + (upper[right + c] - zero) * across;
        const int32_t b =
            (lower[left + c] - zero) * (whole - across) + (lower[right + c] - zero) * across;
        const int32_t blend = a * (whole - down) + b * down;
        *y++ = rescale((int64_t)blend * layer->multiplier, layer->shift, &layer->rounding);
      }
    }
  }
}
