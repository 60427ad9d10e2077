#include "conv_layer.c"

#ifdef HAS_HELIUM
// clang-format off
// Patches are rows of int8.
ALWAYS_INLINE void fill_patch(Patches patches, int32_t slot, int32_t code) {
  int8_t* to = (int8_t*)patches.memory + slot * patches.length;
  __asm__ volatile("vdup.8 q0, %[code]\n"
                   FOR_BYTES("vstrb.8 q0, [%[to]], #16\n")
                   : [to] "+&r"(to)
                   : [code] "r"(code), [count] "r"(patches.length)
                   : LOOP_CLOBBERS);
}

ALWAYS_INLINE void put_codes(Patches patches, int32_t slot, int32_t at, const int8_t* from,
                             int32_t count) {
  int8_t* to = (int8_t*)patches.memory + slot * patches.length + at;
  __asm__ volatile(FOR_BYTES("vldrb.8 q0, [%[from]], #16\n"
                             "vstrb.8 q0, [%[to]], #16\n")
                   : [from] "+&r"(from), [to] "+&r"(to) : [count] "r"(count) : LOOP_CLOBBERS);
}

// sum + the dot product of a patch and a filter. "Te" is an even register, which vmladava needs.
ALWAYS_INLINE int32_t dot_1(const int8_t* x, const int8_t* w, int32_t length, int32_t sum) {
  __asm__ volatile(
      FOR_BYTES("vldrb.8 q0, [%[x]], #16\n"
                "vldrb.8 q1, [%[w]], #16\n"
                "vmladava.s8 %0, q0, q1\n")
      : "+&Te"(sum), [x] "+&r"(x), [w] "+&r"(w) : [count] "r"(length) : LOOP_CLOBBERS);
  return sum;
}

// The same for four filters in a row, starting from their biases.
ALWAYS_INLINE int32x4_t dot_4(const int8_t* x, const int8_t* w0, int32_t length,
                              const int32_t* bias) {
  const int8_t *w1 = w0 + length, *w2 = w1 + length, *w3 = w2 + length;
  int32_t s0 = bias[0], s1 = bias[1], s2 = bias[2], s3 = bias[3];
  int32x4_t sums;
  __asm__ volatile(
      FOR_BYTES("vldrb.8 q0, [%[x]], #16\n"
                "vldrb.8 q1, [%[w0]], #16\n"
                "vmladava.s8 %0, q0, q1\n"
                "vldrb.8 q1, [%[w1]], #16\n"
                "vmladava.s8 %1, q0, q1\n"
                "vldrb.8 q1, [%[w2]], #16\n"
                "vmladava.s8 %2, q0, q1\n"
                "vldrb.8 q1, [%[w3]], #16\n"
                "vmladava.s8 %3, q0, q1\n")
      "\nvmov %q[sums][2], %q[sums][0], %0, %2"
      "\nvmov %q[sums][3], %q[sums][1], %1, %3"
      : "+&Te"(s0), "+&Te"(s1), "+&Te"(s2), "+&Te"(s3), [x] "+&r"(x), [w0] "+&r"(w0),
        [w1] "+&r"(w1), [w2] "+&r"(w2), [w3] "+&r"(w3), [sums] "=w"(sums)
      : [count] "r"(length)
      : LOOP_CLOBBERS);
  return sums;
}
// clang-format on

// The low byte of each lane gets the lane's value, saturated.
ALWAYS_INLINE int32x4_t saturate_4(int32x4_t codes) {
  const int16x8_t halves = vqmovnbq_s32(vreinterpretq_s16_s32(codes), codes);
  return vreinterpretq_s32_s8(vqmovnbq_s16(vreinterpretq_s8_s16(halves), halves));
}

// The usual case: filters in fours, and codes as the result.
NEVER_INLINE void apply_fours(const Conv* layer, const Patches* patches, int32_t f, int32_t end,
                              int8_t* y) {
  const Filters* filters = &layer->filters;
  const int32_t length = layer->length, pitch = layer->groups * layer->filters_per_group;
  const int8_t* x = (const int8_t*)patches->memory;
  for (; f != end; f += 4) {
    const Ratios ratios = load_ratios(filters->ratios + f);
    const int8_t* w = filters->weights + f * length;
    int32x4_t sums = dot_4(x, w, length, filters->bias + f);
    vstrbq_s32(y + f, saturate_4(requantize_4(sums, &ratios, filters->output_zero)));
    if (patches->count == 1) continue;
    sums = dot_4(x + length, w, length, filters->bias + f);
    vstrbq_s32(y + f + pitch, saturate_4(requantize_4(sums, &ratios, filters->output_zero)));
  }
}

NEVER_INLINE void apply_any(const Conv* layer, const Patches* patches, int32_t f, int32_t end,
                            void* y) {
  const Filters* filters = &layer->filters;
  const int32_t length = layer->length, pitch = layer->groups * layer->filters_per_group;
  for (; f != end; ++f) {
    for (int32_t slot = 0; slot < patches->count; ++slot) {
      const int8_t* x = (const int8_t*)patches->memory + slot * length;
      const int32_t sum = dot_1(x, filters->weights + f * length, length, filters->bias[f]);
      store_sum(filters, f, sum, y, slot * pitch + f);
    }
  }
}

ALWAYS_INLINE void apply_filters(const Conv* layer, const Patches* patches, int32_t first,
                                 void* y) {
  const int32_t end = first + layer->filters_per_group;
  const int32_t rest = layer->filters.ratios ? end - (layer->filters_per_group & 3) : first;
  if (rest != first) apply_fours(layer, patches, first, rest, y);
  if (rest != end) apply_any(layer, patches, rest, end, y);
}
#endif
