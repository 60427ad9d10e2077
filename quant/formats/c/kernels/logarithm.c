// ln x without libm, for x from FLT_MIN to FLT_MAX.
static float logarithm(float x) {
  union {
    uint32_t bits;
    float real;
  } parts;
  int32_t twos;
  float ratio, series = 0.0f;
  if (!(x >= FLT_MIN && x <= FLT_MAX)) return x > FLT_MAX ? x : (x - 2.0f) * FLT_MAX;
  parts.real = x;
  // Splits x into 2^twos and a factor between the roots of 1/2 and of 2.
  twos = (int32_t)((parts.bits + UINT32_C(0x4afb0d)) >> 23) - 127;
  parts.bits -= (uint32_t)twos << 23;
  ratio = (parts.real - 1.0f) / (parts.real + 1.0f);
  for (int32_t n = 9; n > 0; n -= 2) series = 2.0f / (float)n + series * ratio * ratio;
  return (float)twos * 0.693147181f + series * ratio;
}
