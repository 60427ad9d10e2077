// In place, after a layer whose Relu or Clip leaves out some of the 256 codes.
typedef struct {
  int32_t size, low, high;
} Clamp;

static void clamp(const Clamp* layer, int8_t* y) {
  const int8_t low = (int8_t)layer->low, high = (int8_t)layer->high;
  for (const int8_t* end = y + layer->size; y != end; ++y) {
    const int8_t code = *y < low ? low : *y;
    *y = code > high ? high : code;
  }
}
