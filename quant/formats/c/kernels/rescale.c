#include "saturate_wide.c"

// value / 2^shift as a code, with ties to even.
static inline int8_t rescale(int64_t value, int32_t shift, const Rounding* rounding) {
  const int64_t nearly_half = ((int64_t)1 << (shift - 1)) - 1;
  return saturate_wide((value + nearly_half + ((value >> shift) & 1)) >> shift, rounding);
}
