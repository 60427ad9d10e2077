// Every rearrangement is a list of nests of four loops over bytes. A nest is 14 numbers: where it
// starts in x and in y, then for each loop, innermost first, its count and its steps in x and y.
typedef struct {
  int32_t count;
  const int32_t* nests;
} Copy;

static void copy(const Copy* layer, const void* x, void* y) {
  for (const int32_t* n = layer->nests; n != layer->nests + 14 * layer->count; n += 14) {
    const int32_t count = n[2], x_step = n[3], y_step = n[4];
    for (int32_t i = 0; i < n[11]; ++i) {
      for (int32_t j = 0; j < n[8]; ++j) {
        for (int32_t k = 0; k < n[5]; ++k) {
          const char* restrict from = (const char*)x + (n[0] + i * n[12] + j * n[9] + k * n[6]);
          char* restrict to = (char*)y + (n[1] + i * n[13] + j * n[10] + k * n[7]);
          if (x_step == 1 && y_step == 1) {
            for (int32_t m = 0; m < count; ++m) to[m] = from[m];
          } else {
            for (int32_t m = 0; m < count; ++m) to[m * y_step] = from[m * x_step];
          }
        }
      }
    }
  }
}
