#include "rows.c"

static void product(const Product* layer, const void* a, const void* b, void* y) {
  for (int32_t row = 0; row < layer->images * layer->heads * layer->left.count; ++row) {
    const int32_t start = result_start(layer, row, layer->right.count);
    for (int32_t column = 0; column < layer->right.count; ++column) {
      put_code(y, start + column, product_of(layer, a, b, row, column), &layer->target);
    }
  }
}
