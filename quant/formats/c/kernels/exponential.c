// e^x to about 2 units in the last place, without libm. It is 0 below e^-87.
static float exponential(float x) {
  union {
    uint32_t bits;
    float real;
  } power;
  int32_t twos;
  float rest, series = 1.0f;
  if (!(x >= -87.0f)) return x < 0.0f ? 0.0f : x;
  if (x > 88.0f) return x * FLT_MAX;
  twos = (int32_t)(x * 1.44269504f + (x < 0.0f ? -0.5f : 0.5f));
  // ln 2 is split so that its first part times `twos` is exact.
  rest = x - (float)twos * 0.693359375f + (float)twos * 2.12194440e-4f;
  for (int32_t n = 7; n > 0; --n) series = 1.0f + series * rest / (float)n;
  power.bits = (uint32_t)(twos + 127) << 23;
  return series * power.real;
}
