typedef enum { ADD, DIV, MAX, MIN, MUL, PRELU, SUB } Operator;

// `axes` holds three numbers for each axis, outermost first: its size, and the steps of a and of b
// along it, which are 0 where they are broadcast.
typedef struct {
  Operator operation;
  int32_t size, rank;
  const int32_t* axes;
} FloatBinary;

static float combine(Operator operation, float a, float b) {
  switch (operation) {
    case ADD:
      return a + b;
    case DIV:
      return a / b;
    case MAX:
      return a > b ? a : b;
    case MIN:
      return a < b ? a : b;
    case MUL:
      return a * b;
    case PRELU:
      return a < 0.0f ? a * b : a;
    default:
      return a - b;
  }
}

static void float_binary(const FloatBinary* layer, const float* a, const float* b, float* y) {
  for (int32_t i = 0; i < layer->size; ++i) {
    int32_t rest = i, in_a = 0, in_b = 0;
    for (int32_t k = layer->rank - 1; k >= 0; --k) {
      const int32_t* axis = layer->axes + 3 * k;
      in_a += rest % axis[0] * axis[1];
      in_b += rest % axis[0] * axis[2];
      rest /= axis[0];
    }
    y[i] = combine(layer->operation, a[in_a], b[in_b]);
  }
}
