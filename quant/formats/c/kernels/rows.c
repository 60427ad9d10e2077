#include "codes.c"

// Rows of codes, each of which counts as (code - zero) >> shift. `starts` is [image][head][row].
typedef struct {
  const int32_t* starts;
  int32_t count, length, zero, shift;
  Width width;
} Rows;

static inline int32_t factor_at(const Rows* rows, const void* x, int32_t row, int32_t i) {
  return (code_at(x, rows->starts[row] + i, rows->width) - rows->zero) >> rows->shift;
}

// An output pixel is one left row, and holds the results of all the heads side by side.
typedef struct {
  int32_t images, heads, multiplier, shift;
  Rows left, right;
  Target target;
} Product;

// Left row `row` times the right row `column` of the same head.
static inline int64_t product_of(const Product* layer, const void* a, const void* b, int32_t row,
                                 int32_t column) {
  const int32_t other = row / layer->left.count * layer->right.count + column;
  int32_t sum = 0;
  for (int32_t i = 0; i < layer->left.length; ++i) {
    sum += factor_at(&layer->left, a, row, i) * factor_at(&layer->right, b, other, i);
  }
  return shifted((int64_t)sum * layer->multiplier, layer->shift);
}

static inline int32_t result_start(const Product* layer, int32_t row, int32_t width) {
  const int32_t count = layer->left.count, head = row / count;
  return ((head / layer->heads * count + row % count) * layer->heads + head % layer->heads) * width;
}
