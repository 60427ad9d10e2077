#include "codes.c"

// Lays the high bytes and the low bytes of an image side by side, so that one 8-bit convolution
// serves both. Each half is `rows` by `columns`, and is padded with its byte of `zero`.
typedef struct {
  int32_t images, height, width, channels, rows, columns, top, left, zero;
} SplitBytes;

static void split_bytes(const SplitBytes* layer, const uint16_t* x, int8_t* restrict y) {
  const int32_t half = layer->columns * layer->channels;
  for (int32_t line = 0; line < layer->images * layer->rows; ++line, y += 2 * half) {
    const int32_t row = line % layer->rows - layer->top;
    const int32_t start = (line / layer->rows * layer->height + row) * layer->width - layer->left;
    for (int32_t i = 0; i < half; ++i) {
      const int32_t column = i / layer->channels - layer->left;
      const int is_inside = row >= 0 && row < layer->height && column >= 0 && column < layer->width;
      const int32_t code = is_inside ? x[start * layer->channels + i] : layer->zero;
      y[i] = (int8_t)((code >> 8) - 128);
      y[half + i] = (int8_t)((code & 255) - 128);
    }
  }
}
