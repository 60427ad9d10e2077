#include "rounding.c"

// Tensors of any width. Their kernels count codes from 0, also in a Rounding.
typedef enum { BYTES, WIDE_CODES, SUMS } Width;

static inline int32_t code_at(const void* x, int32_t i, Width width) {
  if (width == BYTES) return ((const int8_t*)x)[i] + 128;
  return width == WIDE_CODES ? ((const uint16_t*)x)[i] : ((const int32_t*)x)[i];
}

// value / 2^shift, with ties to even.
static inline int64_t shifted(int64_t value, int32_t shift) {
  return (value + ((int64_t)1 << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

static inline int64_t within(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

typedef struct {
  Width width;
  Rounding rounding;
} Target;

static inline void put_code(void* y, int32_t i, int64_t steps, const Target* target) {
  const Rounding* rounding = &target->rounding;
  const int64_t code = within(steps + rounding->zero, rounding->low, rounding->high);
  if (target->width == BYTES) {
    ((int8_t*)y)[i] = (int8_t)(code - 128);
  } else {
    ((uint16_t*)y)[i] = (uint16_t)code;
  }
}

// (x * multipliers[channel] + offsets[channel]) / 2^shift. A `step` of 0 means one for all
// channels.
typedef struct {
  const int64_t *multipliers, *offsets;
  int32_t step, shift;
} Line;

static inline int64_t on_line(const Line* line, int32_t channel, int64_t x, int64_t more) {
  const int32_t at = channel * line->step;
  return shifted(x * line->multipliers[at] + line->offsets[at] + more, line->shift);
}
