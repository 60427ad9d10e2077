#include "dsp.c"
#include "filters.c"
#include "window.c"

// Weights are [filter][row][column][channel of the group], each filter filled up with zeros to
// `length`, a multiple of 4. Without multipliers, the output is the int32 sums.
typedef struct {
  Window window;
  int32_t groups, filters_per_group, length;
  Filters filters;
} Conv;

// What one output pixel sees of a group's channels, less the zero point, in the weights' order.
static void read_patch(const Conv* layer, const int8_t* restrict x, int32_t pixel,
                       int16_t* restrict patch) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels, depth = channels / layer->groups;
  const int32_t line = pixel / columns->outputs, image = line / rows->outputs;
  const Taps down = taps_inside(rows, line - image * rows->outputs);
  const Taps across = taps_inside(columns, pixel - line * columns->outputs);
  const int16_t zero = (int16_t)layer->filters.input_zero;
  const int32_t together = depth == channels && columns->dilation == 1 ? across.count : 1;
  const int32_t filled = down.count * across.count * depth;
  const int is_whole = down.count == rows->kernel && across.count == columns->kernel;
  for (int32_t k = is_whole ? filled : 0; k < layer->length; ++k) patch[k] = 0;
  for (int32_t i = 0; i < down.count; ++i) {
    const int32_t row = image * rows->size + down.place + i * rows->dilation;
    for (int32_t j = 0; j < across.count; j += together) {
      const int8_t* from =
          x + (row * columns->size + across.place + j * columns->dilation) * channels;
      int16_t* to = patch + ((down.first + i) * columns->kernel + across.first + j) * depth;
      for (int32_t k = 0; k < together * depth; ++k) to[k] = (int16_t)(from[k] - zero);
    }
  }
#ifdef HAS_DSP
  // sxtb16 widens bytes 0 and 2 of a word, or 1 and 3.
  for (int32_t k = 0; k < layer->length; k += 4) {
    const int16_t second = patch[k + 1];
    patch[k + 1] = patch[k + 2];
    patch[k + 2] = second;
  }
#endif
}

// The dot products a.v, a.w, b.v and b.w, so that each load serves two of them.
static inline void dot_2x2(const int16_t* a, const int16_t* b, const int8_t* v, const int8_t* w,
                           int32_t length, int32_t sums[4]) {
  int32_t av = 0, aw = 0, bv = 0, bw = 0;
#ifdef HAS_DSP
  for (const int8_t* end = v + length; v != end; a += 4, b += 4, v += 4, w += 4) {
    const int32_t four_v = load_word(v), four_w = load_word(w);
    int32_t two_v, two_w, two_x;
    DSP2("sxtb16 %0, %1", two_v, four_v);
    DSP2("sxtb16 %0, %1", two_w, four_w);
    two_x = load_word(a);
    DSP_SUM("smlad", av, two_x, two_v);
    DSP_SUM("smlad", aw, two_x, two_w);
    two_x = load_word(b);
    DSP_SUM("smlad", bv, two_x, two_v);
    DSP_SUM("smlad", bw, two_x, two_w);
    DSP2("sxtb16 %0, %1, ror #8", two_v, four_v);
    DSP2("sxtb16 %0, %1, ror #8", two_w, four_w);
    two_x = load_word(a + 2);
    DSP_SUM("smlad", av, two_x, two_v);
    DSP_SUM("smlad", aw, two_x, two_w);
    two_x = load_word(b + 2);
    DSP_SUM("smlad", bv, two_x, two_v);
    DSP_SUM("smlad", bw, two_x, two_w);
  }
#else
  for (int32_t k = 0; k < length; ++k) {
    const int16_t v_k = v[k], w_k = w[k];
    av += (int32_t)a[k] * v_k;
    aw += (int32_t)a[k] * w_k;
    bv += (int32_t)b[k] * v_k;
    bw += (int32_t)b[k] * w_k;
  }
#endif
  sums[0] = av, sums[1] = aw, sums[2] = bv, sums[3] = bw;
}

static inline void store_sum(const Filters* filters, void* y, int32_t pixel_start, int32_t filter,
                             int32_t sum) {
  if (filters->multipliers) {
    ((int8_t*)y)[pixel_start + filter] = requantize(filters, filter, sum);
  } else {
    ((int32_t*)y)[pixel_start + filter] = add_bias(filters, filter, sum);
  }
}

// Two pixels meet two filters at a time; an odd one out is paired with itself.
// `patches` holds `length` values for each of the two pixels, or for the only one.
static void conv(const Conv* restrict layer, const int8_t* x, void* restrict y, int16_t* patches) {
  const Window* window = &layer->window;
  const int32_t pixels = window->images * window->rows.outputs * window->columns.outputs;
  const int32_t length = layer->length, pitch = layer->groups * layer->filters_per_group;
  const int8_t* weights = layer->filters.weights;
  for (int32_t p = 0; p < pixels; p += 2) {
    const int32_t q = p + 1 < pixels ? p + 1 : p;
    int16_t* second = patches + (q - p) * length;
    for (int32_t group = 0; group < layer->groups; ++group) {
      const int8_t* channels = x + group * (window->channels / layer->groups);
      const int32_t end = (group + 1) * layer->filters_per_group;
      read_patch(layer, channels, p, patches);
      if (q != p) read_patch(layer, channels, q, second);
      for (int32_t f = end - layer->filters_per_group; f < end; f += 2) {
        const int32_t g = f + 1 < end ? f + 1 : f;
        int32_t sums[4];
        dot_2x2(patches, second, weights + f * length, weights + g * length, length, sums);
        store_sum(&layer->filters, y, p * pitch, f, sums[0]);
        store_sum(&layer->filters, y, q * pitch, f, sums[2]);
        store_sum(&layer->filters, y, p * pitch, g, sums[1]);
        store_sum(&layer->filters, y, q * pitch, g, sums[3]);
      }
    }
  }
}
