#include "saturate_wide.c"

// value / 2^shift as a code, with ties to even.
static inline int8_t rescale(int64_t value, int32_t shift, const Rounding* rounding) {
  const int64_t halves = value >> (shift - 1);
  const int is_inexact = (uint64_t)halves << (shift - 1) != (uint64_t)value;
  return saturate_wide((halves + (is_inexact | ((halves >> 1) & 1))) >> 1, rounding);
}
