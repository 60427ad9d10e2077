#include "cpu.c"
#include "window.c"

typedef struct {
  Window window;
} MaxPool;

ALWAYS_INLINE void keep_larger(const int8_t* x, int8_t* restrict y, int32_t count) {
#ifdef HAS_HELIUM
  // clang-format off
  __asm__ volatile(FOR_BYTES("vldrb.8 q0, [%[x]], #16\n"
                             "vldrb.8 q1, [%[y]]\n"
                             "vmax.s8 q0, q0, q1\n"
                             "vstrb.8 q0, [%[y]], #16\n")
                   : [x] "+&r"(x), [y] "+&r"(y) : [count] "r"(count) : LOOP_CLOBBERS);
  // clang-format on
#else
  for (int32_t c = 0; c < count; ++c) y[c] = x[c] > y[c] ? x[c] : y[c];
#endif
}

static void max_pool(const MaxPool* layer, const int8_t* x, int8_t* restrict y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels;
  for (int32_t line = 0; line < layer->window.images * rows->outputs; ++line) {
    const Taps down = taps_inside(rows, line % rows->outputs);
    for (int32_t column = 0; column < columns->outputs; ++column, y += channels) {
      const Taps across = taps_inside(columns, column);
      for (int32_t c = 0; c < channels; ++c) y[c] = INT8_MIN;
      for (int32_t i = 0; i < down.count; ++i) {
        const int32_t row = line / rows->outputs * rows->size + down.place + i * rows->dilation;
        for (int32_t j = 0; j < across.count; ++j) {
          const int8_t* tap =
              x + (row * columns->size + across.place + j * columns->dilation) * channels;
          keep_larger(tap, y, channels);
        }
      }
    }
  }
}
