#include "codes.c"

// Rounds 256 times the high bytes' sums, which start each row, plus the low bytes', which end it.
typedef struct {
  int32_t rows, width, skipped, channels;
  const int32_t* carries;
  Line line;
  Target target;
} JoinBytes;

static void join_bytes(const JoinBytes* layer, const int32_t* sums, void* y) {
  const int32_t length = layer->width * layer->channels, low = layer->skipped * layer->channels;
  for (int32_t row = 0; row < layer->rows; ++row, sums += low + length) {
    for (int32_t i = 0; i < length; ++i) {
      const int32_t c = i % layer->channels;
      const int64_t sum = 256 * (int64_t)sums[i] + sums[low + i] + layer->carries[c];
      put_code(y, row * length + i, on_line(&layer->line, c, sum, 0), &layer->target);
    }
  }
}
