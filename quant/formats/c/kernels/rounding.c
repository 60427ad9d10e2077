// The zero point and the bounds of an output. A fused Relu or Clip narrows the bounds.
typedef struct {
  int32_t zero, low, high;
} Rounding;

static inline int8_t saturate(int32_t steps, const Rounding* rounding) {
  int32_t code = steps + rounding->zero;
  code = code < rounding->low ? rounding->low : code;
  return (int8_t)(code > rounding->high ? rounding->high : code);
}
