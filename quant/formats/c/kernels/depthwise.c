#include "dsp.c"
#include "filters.c"
#include "window.c"

#ifdef HAS_DSP
enum { LANES = 4 };
#else
enum { LANES = 8 };
#endif

// One filter for each channel, of which there are at least 8. Weights are [row][column][channel].
typedef struct {
  Window window;
  Filters filters;
} Depthwise;

// One tap of LANES channels.
static inline void add_tap(const int8_t* x, const int8_t* w, int32_t zero, int32_t* restrict sums) {
#ifdef HAS_DSP
  const uint32_t minus_zeros = (uint16_t)-zero * UINT32_C(0x10001);
  const int32_t four_x = load_word(x), four_w = load_word(w);
  int32_t two_x, two_w;
  DSP3("sxtab16 %0, %1, %2", two_x, minus_zeros, four_x);
  DSP2("sxtb16 %0, %1", two_w, four_w);
  DSP_SUM("smlabb", sums[0], two_x, two_w);
  DSP_SUM("smlatt", sums[2], two_x, two_w);
  DSP3("sxtab16 %0, %1, %2, ror #8", two_x, minus_zeros, four_x);
  DSP2("sxtb16 %0, %1, ror #8", two_w, four_w);
  DSP_SUM("smlabb", sums[1], two_x, two_w);
  DSP_SUM("smlatt", sums[3], two_x, two_w);
#else
  // A product is at most 255 * 128, so the compiler may keep it in 16 bits.
  for (int32_t k = 0; k < LANES; ++k) sums[k] += (int16_t)((int16_t)(x[k] - zero) * w[k]);
#endif
}

static void depthwise(const Depthwise* restrict layer, const int8_t* x, int8_t* restrict y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels, zero = layer->filters.input_zero;
  const int32_t x_across = columns->dilation * channels, w_down = columns->kernel * channels;
  const int32_t x_down = rows->dilation * columns->size * channels;
  for (int32_t line = 0; line < layer->window.images * rows->outputs; ++line) {
    const Taps down = taps_inside(rows, line % rows->outputs);
    const int32_t row = line / rows->outputs * rows->size + down.place;
    for (int32_t column = 0; column < columns->outputs; ++column, y += channels) {
      const Taps across = taps_inside(columns, column);
      const int8_t* corner = x + (row * columns->size + across.place) * channels;
      const int8_t* weights =
          layer->filters.weights + down.first * w_down + across.first * channels;
      for (int32_t next = 0; next < channels; next += LANES) {
        // The last block steps back over channels that are done, so as to be whole.
        const int32_t c = next + LANES <= channels ? next : channels - LANES;
        int32_t sums[LANES];
        for (int32_t k = 0; k < LANES; ++k) sums[k] = 0;
        for (int32_t i = 0; i < down.count; ++i) {
          const int8_t *x_row = corner + i * x_down + c, *w_row = weights + i * w_down + c;
          for (int32_t j = 0; j < across.count; ++j) {
            add_tap(x_row + j * x_across, w_row + j * channels, zero, sums);
          }
        }
        for (int32_t k = 0; k < LANES; k += 4) {  // spelled out, so that sums stay in registers
          y[c + k] = requantize(&layer->filters, c + k, sums[k]);
          y[c + k + 1] = requantize(&layer->filters, c + k + 1, sums[k + 1]);
          y[c + k + 2] = requantize(&layer->filters, c + k + 2, sums[k + 2]);
          y[c + k + 3] = requantize(&layer->filters, c + k + 3, sums[k + 3]);
        }
      }
    }
  }
}
