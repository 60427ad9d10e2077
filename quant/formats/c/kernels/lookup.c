// Any function of one code, as a table of 256.
typedef struct {
  int32_t size;
  const int8_t* table;
} Lookup;

static void lookup(const Lookup* layer, const int8_t* x, int8_t* restrict y) {
  for (int32_t i = 0; i < layer->size; ++i) y[i] = layer->table[x[i] + 128];
}
