#include "rounding.c"

static inline int8_t saturate_wide(int64_t steps, const Rounding* rounding) {
  return saturate(steps < -512 ? -512 : steps > 512 ? 512 : (int32_t)steps, rounding);
}
