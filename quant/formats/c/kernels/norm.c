#include "codes.c"

// Normalises each group of channels over `pixels` pixels. Codes are taken in 16ths, and `epsilon`
// is in the square of that. `line` takes standard scores, times 2^15, to the output's steps.
typedef struct {
  int32_t images, pixels, channels, groups, centres, zero;
  Width width;
  int64_t epsilon;
  Line line;
  Target target;
} Norm;

static int64_t whole_root(int64_t square) {
  int64_t root = 0;
  for (int64_t bit = (int64_t)1 << 30; bit > 0; bit >>= 1) {
    if ((root + bit) * (root + bit) <= square) root += bit;
  }
  return root;
}

static void norm(const Norm* layer, const void* x, void* y) {
  const int32_t size = layer->channels / layer->groups, count = layer->pixels * size;
  for (int32_t line = 0; line < layer->images * layer->groups; ++line) {
    const int32_t first = line % layer->groups * size;
    const int32_t begin = line / layer->groups * layer->pixels * layer->channels + first;
    const int32_t end = begin + layer->pixels * layer->channels;
    int64_t sum = 0, squares = 0;
    for (int32_t at = begin; at < end; at += layer->channels) {
      for (int32_t c = 0; c < size; ++c) sum += code_at(x, at + c, layer->width);
    }
    const int64_t centre = layer->centres ? (16 * sum + count / 2) / count : 16 * layer->zero;
    for (int32_t at = begin; at < end; at += layer->channels) {
      for (int32_t c = 0; c < size; ++c) {
        const int64_t gap = 16 * code_at(x, at + c, layer->width) - centre;
        squares += gap * gap;
      }
    }
    const int64_t inverse =
        ((int64_t)1 << 45) / whole_root((squares / count + layer->epsilon) << 12);
    for (int32_t at = begin; at < end; at += layer->channels) {
      for (int32_t c = 0; c < size; ++c) {
        const int64_t score =
            shifted((16 * code_at(x, at + c, layer->width) - centre) * inverse, 24);
        put_code(y, at + c, on_line(&layer->line, first + c, score, 0), &layer->target);
      }
    }
  }
}
