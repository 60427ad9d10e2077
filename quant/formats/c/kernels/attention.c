#include "rows.c"

// Scores and the mask, if there is one, are in 256ths of an octave. powers[i] is 2^(15 - i / 256).
// `line` takes a weighted mean of the values, in 256ths, to the output's steps.
typedef struct {
  Product scores;
  Rows values;
  const int32_t *mask, *mask_starts;
  const uint16_t* powers;
  Line line;
} Attention;

// `weights` has room for one query's.
static void attention(const Attention* layer, const void* q, const void* k, const void* v, void* y,
                      int32_t* weights) {
  const Product* scores = &layer->scores;
  const int32_t keys = scores->right.count, far = (int32_t)1 << 28;
  for (int32_t row = 0; row < scores->images * scores->heads * scores->left.count; ++row) {
    const int32_t start = result_start(scores, row, layer->values.length);
    const int32_t first = row / scores->left.count * keys;
    int32_t top = INT32_MIN;
    int64_t total = 0;
    for (int32_t key = 0; key < keys; ++key) {
      weights[key] = (int32_t)within(product_of(scores, q, k, row, key), -far, far);
      if (layer->mask) weights[key] += layer->mask[layer->mask_starts[row] + key];
      top = weights[key] > top ? weights[key] : top;
    }
    for (int32_t key = 0; key < keys; ++key) {
      const int32_t below = top - weights[key];
      total += weights[key] = below < 16 * 256 ? layer->powers[below & 255] >> (below >> 8) : 0;
    }
    for (int32_t i = 0; i < layer->values.length; ++i) {
      int64_t sum = 0;
      for (int32_t key = 0; key < keys; ++key) {
        sum += weights[key] * factor_at(&layer->values, v, first + key, i);
      }
      put_code(y, start + i, on_line(&layer->line, 0, sum * 256 / total, 0), &scores->target);
    }
  }
}
