#include "conv_layer.c"

#ifndef HAS_DSP
// Patches are rows of int16, and the loops are for the compiler to vectorise.
ALWAYS_INLINE void fill_patch(Patches patches, int32_t slot, int32_t code) {
  int16_t* to = patches.memory + slot * patches.length;
  for (int32_t k = 0; k < patches.length; ++k) to[k] = (int16_t)code;
}

ALWAYS_INLINE void put_codes(Patches patches, int32_t slot, int32_t at, const int8_t* restrict from,
                             int32_t count) {
  int16_t* restrict to = patches.memory + slot * patches.length + at;
  for (int32_t k = 0; k < count; ++k) to[k] = from[k];
}

// Two patches meet two filters at a time, so that each load serves two products. An odd filter out
// is paired with itself.
NEVER_INLINE void apply_filters(const Conv* restrict layer, const Patches* restrict patches,
                                int32_t first, void* restrict y) {
  const Filters* filters = &layer->filters;
  const int32_t length = layer->length, end = first + layer->filters_per_group;
  const int32_t pitch = layer->groups * layer->filters_per_group;
  const int16_t *a = patches->memory, *b = a + length;
  for (int32_t f = first; f < end; f += 2) {
    const int32_t g = f + 1 < end ? f + 1 : f;
    const int8_t *v = filters->weights + f * length, *w = filters->weights + g * length;
    int32_t av = 0, aw = 0, bv = 0, bw = 0;
    if (patches->count == 2) {
      for (int32_t k = 0; k < length; ++k) {
        const int16_t v_k = v[k], w_k = w[k];
        av += (int32_t)a[k] * v_k;
        aw += (int32_t)a[k] * w_k;
        bv += (int32_t)b[k] * v_k;
        bw += (int32_t)b[k] * w_k;
      }
      store_sum(filters, f, wrapping_add(bv, filters->bias[f]), y, pitch + f);
      store_sum(filters, g, wrapping_add(bw, filters->bias[g]), y, pitch + g);
    } else {
      for (int32_t k = 0; k < length; ++k) {
        av += (int32_t)a[k] * (int16_t)v[k];
        aw += (int32_t)a[k] * (int16_t)w[k];
      }
    }
    store_sum(filters, f, wrapping_add(av, filters->bias[f]), y, f);
    store_sum(filters, g, wrapping_add(aw, filters->bias[g]), y, g);
  }
}
#endif
