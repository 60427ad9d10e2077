#include "filters.c"
#include "window.c"

// One filter for each channel, in blocks of 8. The last block steps back over channels that are
// done, so as to be whole. Weights are [block][row][column][8]. The other arrays are [block][8],
// with a block's even channels before its odd ones, as widening instructions part them.
typedef struct {
  Window window;
  Filters filters;
} Depthwise;

// The taps of one output pixel that lie inside the input. There is at least one column if there is
// a row. Steps are in bytes, and a `skip` leads from the end of a row to the next one's start.
typedef struct {
  int32_t rows, row_weights, x_step, x_skip, w_skip;
} Walk;

// Each `depthwise_block` writes the 8 codes from `filter` on. x and w are at the first tap.
#if defined(HAS_HELIUM)
ALWAYS_INLINE void depthwise_block(const Filters* filters, const Walk* walk, const int8_t* x,
                                   const int8_t* w, int32_t filter, int8_t* y) {
  const int16_t input_zero = (int16_t)filters->input_zero;
  const int32_t x_step = walk->x_step;
  int32x4_t even = vldrwq_s32(filters->bias + filter), odd = vldrwq_s32(filters->bias + filter + 4);
  for (int32_t i = walk->rows; i; --i, x += walk->x_skip, w += walk->w_skip) {
    const int8_t* end = w + walk->row_weights;
    do {
      const int16x8_t codes = vsubq_n_s16(vldrbq_s16(x), input_zero), weights = vldrbq_s16(w);
      even = vaddq_s32(even, vmullbq_int_s16(codes, weights));
      odd = vaddq_s32(odd, vmulltq_int_s16(codes, weights));
      x += x_step;
    } while ((w += 8) != end);
  }
  Ratios ratios = load_ratios(filters->ratios + filter);
  even = requantize_4(even, &ratios, filters->output_zero);
  ratios = load_ratios(filters->ratios + filter + 4);
  odd = requantize_4(odd, &ratios, filters->output_zero);
  const int16x8_t codes = vqmovntq_s32(vqmovnbq_s32(vreinterpretq_s16_s32(even), even), odd);
  vstrbq_s16(y, vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(codes), codes)));
}
#else
// Writes four neighbouring codes, whose filters are at 0, 4, 1 and 5 from `filter`.
ALWAYS_INLINE void store_4(const Filters* filters, int32_t filter, const int32_t sums[4],
                           int8_t* y) {
  const int32_t *ratios = filters->ratios + filter, zero = filters->output_zero;
  y[0] = (int8_t)requantize(sums[0], ratios[0], zero);
  y[1] = (int8_t)requantize(sums[1], ratios[4], zero);
  y[2] = (int8_t)requantize(sums[2], ratios[1], zero);
  y[3] = (int8_t)requantize(sums[3], ratios[5], zero);
}

#ifdef HAS_DSP
NEVER_INLINE void depthwise_half(const Filters* filters, const Walk* walk, const int8_t* x,
                                 const int8_t* w, int32_t filter, int8_t* y) {
  const uint32_t minus_zeros = (uint16_t)-filters->input_zero * UINT32_C(0x10001);
  const int32_t *bias = filters->bias + filter, x_step = walk->x_step;
  int32_t sums[4];
  sums[0] = bias[0], sums[1] = bias[4], sums[2] = bias[1], sums[3] = bias[5];
  for (int32_t i = walk->rows; i; --i, x += walk->x_skip, w += walk->w_skip) {
    const int8_t* end = w + walk->row_weights;
    do {
      int32_t four_x = load_word(x), four_w, two_x, two_w;
      // clang-format off
      __asm__ volatile(
          "ldr %[four_w], [%[w]], #8\n"
          "sxtab16 %[two_x], %[minus_zeros], %[four_x]\n"
          "sxtb16 %[two_w], %[four_w]\n"
          "smlabb %0, %[two_x], %[two_w], %0\n"
          "smlatt %2, %[two_x], %[two_w], %2\n"
          "sxtab16 %[two_x], %[minus_zeros], %[four_x], ror #8\n"
          "sxtb16 %[two_w], %[four_w], ror #8\n"
          "smlabb %1, %[two_x], %[two_w], %1\n"
          "smlatt %3, %[two_x], %[two_w], %3"
          : "+&r"(sums[0]), "+&r"(sums[1]), "+&r"(sums[2]), "+&r"(sums[3]), [w] "+&r"(w),
            [four_w] "=&r"(four_w), [two_x] "=&r"(two_x), [two_w] "=&r"(two_w)
          : [four_x] "r"(four_x), [minus_zeros] "r"(minus_zeros)
          : "memory");
      // clang-format on
      x += x_step;
    } while (w != end);
  }
  store_4(filters, filter, sums, y);
}

ALWAYS_INLINE void depthwise_block(const Filters* filters, const Walk* walk, const int8_t* x,
                                   const int8_t* w, int32_t filter, int8_t* y) {
  depthwise_half(filters, walk, x, w, filter, y);
  depthwise_half(filters, walk, x + 4, w + 4, filter + 2, y + 4);
}
#else
ALWAYS_INLINE void depthwise_block(const Filters* filters, const Walk* walk, const int8_t* x,
                                   const int8_t* w, int32_t filter, int8_t* y) {
  const int32_t zero = filters->input_zero;
  int32_t sums[8], x_at = 0, w_at = 0;
  for (int32_t k = 0; k < 8; ++k) sums[k] = 0;
  for (int32_t i = walk->rows; i; --i, x_at += walk->x_skip, w_at += walk->w_skip) {
    for (const int32_t end = w_at + walk->row_weights; w_at != end;
         x_at += walk->x_step, w_at += 8) {
      const int8_t *codes = x + x_at, *weights = w + w_at;
      // A product is at most 255 * 128, so the compiler may keep it in 16 bits.
      for (int32_t k = 0; k < 8; ++k) sums[k] += (int16_t)((int16_t)(codes[k] - zero) * weights[k]);
    }
  }
  for (int32_t k = 0; k < 8; ++k) {
    sums[k] = wrapping_add(sums[k], filters->bias[filter + k / 2 + k % 2 * 4]);
  }
  store_4(filters, filter, sums, y);
  store_4(filters, filter + 2, sums + 4, y + 4);
}
#endif
#endif

static void depthwise(const Depthwise* restrict layer, const int8_t* x, int8_t* restrict y) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels, taps = rows->kernel * columns->kernel;
  Walk walk;
  walk.x_step = columns->dilation * channels;
  for (int32_t line = 0; line < layer->window.images * rows->outputs; ++line) {
    const Taps down = taps_inside(rows, line % rows->outputs);
    const int32_t row = line / rows->outputs * rows->size + down.place;
    for (int32_t column = 0; column < columns->outputs; ++column, y += channels) {
      const Taps across = taps_inside(columns, column);
      const int8_t* corner = x + (row * columns->size + across.place) * channels;
      const int8_t* w = layer->filters.weights + (down.first * columns->kernel + across.first) * 8;
      walk.rows = across.count ? down.count : 0;
      walk.row_weights = across.count * 8;
      walk.x_skip = rows->dilation * columns->size * channels - across.count * walk.x_step;
      walk.w_skip = (columns->kernel - across.count) * 8;
      for (int32_t filter = 0; filter < channels; filter += 8) {
        const int32_t c = filter + 8 <= channels ? filter : channels - 8;
        depthwise_block(&layer->filters, &walk, corner + c, w + filter * taps, filter, y + c);
      }
    }
  }
}
