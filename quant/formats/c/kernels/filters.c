#include "saturate_wide.c"

// The arrays have one entry for each filter, but for the weights.
typedef struct {
  int32_t input_zero;
  const int8_t* weights;
  const int32_t *bias, *multipliers;
  const uint8_t* shifts;
  Rounding rounding;
} Filters;

static inline int32_t add_bias(const Filters* filters, int32_t filter, int32_t sum) {
  return (int32_t)((uint32_t)sum + (uint32_t)filters->bias[filter]);
}

// (sum + bias) * multiplier / 2^shift as a code, with ties going up.
static inline int8_t requantize(const Filters* filters, int32_t filter, int32_t sum) {
  const int64_t product = (int64_t)add_bias(filters, filter, sum) * filters->multipliers[filter];
  const int32_t shift = filters->shifts[filter];
  if (shift > 32) {  // as for nearly every filter. The low word then cannot matter
    return saturate((((int32_t)(product >> 32) >> (shift - 33)) + 1) >> 1, &filters->rounding);
  }
  return saturate_wide(((product >> (shift - 1)) + 1) >> 1, &filters->rounding);
}
