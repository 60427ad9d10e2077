#include "exponential.c"
#include "logarithm.c"

// LINE is alpha * x + beta. Every result is kept between low and high.
typedef enum { ABS, EXP, HARD_SWISH, LEAKY, LINE, LOG, SIGMOID, SQRT, TANH } Function;

typedef struct {
  Function function;
  int32_t size;
  float alpha, beta, low, high;
} FloatUnary;

static float apply(const FloatUnary* layer, float x) {
  switch (layer->function) {
    case ABS:
      return x < 0.0f ? -x : x;
    case EXP:
      return exponential(x);
    case HARD_SWISH:
      return x < -3.0f ? 0.0f : x > 3.0f ? x : x * (x / 6.0f + 0.5f);
    case LEAKY:
      return x < 0.0f ? layer->alpha * x : x;
    case LOG:
      return logarithm(x);
    case SIGMOID:
      return 1.0f / (1.0f + exponential(-x));
    case SQRT:
      return exponential(0.5f * logarithm(x));
    case TANH:
      return 1.0f - 2.0f / (1.0f + exponential(2.0f * x));
    default:
      return layer->alpha * x + layer->beta;
  }
}

static void float_unary(const FloatUnary* layer, const float* x, float* y) {
  for (int32_t i = 0; i < layer->size; ++i) {
    const float result = apply(layer, x[i]);
    y[i] = result < layer->low ? layer->low : result > layer->high ? layer->high : result;
  }
}
