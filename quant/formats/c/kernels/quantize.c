#include "axis.c"

// (x * multiplier + addend) / scale, with ties to even. The arrays run along the axis.
typedef struct {
  Axis axis;
  const float *multipliers, *addends;
  float scale;
  int32_t zero;
} Quantize;

static void quantize(const Quantize* layer, const float* x, int8_t* restrict y) {
  const float low = (float)(INT8_MIN - layer->zero), high = (float)(INT8_MAX - layer->zero);
  for (int32_t i = 0; i < layer->axis.outer; ++i) {
    for (int32_t c = 0; c < layer->axis.size; ++c) {
      for (int32_t k = 0; k < layer->axis.inner; ++k) {
        const float product = *x++ * layer->multipliers[c];
        const float steps = (product + layer->addends[c]) / layer->scale;
        const float bounded = steps > high ? high : steps > low ? steps : low;  // NaN goes low
        const int32_t whole = (int32_t)bounded, odd = whole & 1;
        const float rest = bounded - (float)whole;
        const int32_t up = (rest > 0.5f) | ((rest == 0.5f) & odd);
        const int32_t down = (rest < -0.5f) | ((rest == -0.5f) & odd);
        *y++ = (int8_t)(whole + up - down + layer->zero);
      }
    }
  }
}
