#include "conv_layer.c"

#if defined(HAS_DSP) && !defined(HAS_HELIUM)
// sxtb16 widens bytes 0 and 2 of a word, or 1 and 3, so four codes become those two words of int16.
// The words of two patches alternate, and one pointer reads both.
typedef int32_t __attribute__((may_alias)) TwoCodes;

ALWAYS_INLINE void fill_patch(Patches patches, int32_t slot, int32_t code) {
  TwoCodes* to = (TwoCodes*)(void*)patches.memory + slot;
  const int32_t two = (int32_t)((uint16_t)code * UINT32_C(0x10001));
  for (int32_t left = patches.length; left; left -= 2, to += patches.count) *to = two;
}

static inline void put_codes(Patches patches, int32_t slot, int32_t at, const int8_t* from,
                             int32_t count) {
  const int8_t* end = from + count;
  while (from != end) {
    TwoCodes* to =
        (TwoCodes*)(void*)patches.memory + ((at >> 2) * 2 + (at & 1)) * patches.count + slot;
    const int32_t in_words = at & 3 ? 0 : (int32_t)(end - from) & ~3;
    if (in_words) {
      const int8_t* stop = from + in_words;
      do {
        const int32_t four = load_word(from);
        __asm__("sxtb16 %0, %1" : "=r"(to[0]) : "r"(four));
        __asm__("sxtb16 %0, %1, ror #8" : "=r"(to[patches.count]) : "r"(four));
        to += 2 * patches.count;
      } while ((from += 4) != stop);
      at += in_words;
    } else {
      ((int16_t*)to)[(at++ >> 1) & 1] = *from++;
    }
  }
}

// The steps below are single statements, because a compiler that may reorder them spills registers.
// They take at most 12, which leaves room for a frame pointer. Each reads four weights at `w`, and
// four `apart` bytes further on.
// clang-format off
#ifdef __thumb2__
#define LOAD_A_AND_B "ldrd %[a], %[b], [%[x]], #8\n"
#else  // where ldrd would need neighbouring registers
#define LOAD_A_AND_B "ldr %[a], [%[x]], #4\n ldr %[b], [%[x]], #4\n"
#endif

// sums[filter][patch] += the dot products of two filters and two patches. Returns where `w` ends.
ALWAYS_INLINE const int8_t* dot_2x2(const int16_t* x, const int16_t* end, const int8_t* w,
                                    int32_t apart, int32_t sums[2][2]) {
  int32_t a, b, first, second, two;
  do {
    __asm__ volatile(
        "ldr %[second], [%[w], %[apart]]\n"
        "ldr %[first], [%[w]], #4\n"
        LOAD_A_AND_B
        "sxtb16 %[two], %[first]\n"
        "smlad %0, %[a], %[two], %0\n"
        "smlad %1, %[b], %[two], %1\n"
        "sxtb16 %[two], %[second]\n"
        "smlad %2, %[a], %[two], %2\n"
        "smlad %3, %[b], %[two], %3\n"
        LOAD_A_AND_B
        "sxtb16 %[two], %[first], ror #8\n"
        "smlad %0, %[a], %[two], %0\n"
        "smlad %1, %[b], %[two], %1\n"
        "sxtb16 %[two], %[second], ror #8\n"
        "smlad %2, %[a], %[two], %2\n"
        "smlad %3, %[b], %[two], %3"
        : "+&r"(sums[0][0]), "+&r"(sums[0][1]), "+&r"(sums[1][0]), "+&r"(sums[1][1]),
          [x] "+&r"(x), [w] "+&r"(w), [a] "=&r"(a), [b] "=&r"(b), [first] "=&r"(first),
          [second] "=&r"(second), [two] "=&r"(two)
        : [apart] "r"(apart)
        : "memory");
  } while (x != end);
  return w;
}

// The same for one patch, as in a dense layer. Here the loop's end has a register too.
ALWAYS_INLINE void dot_2x1(const int16_t* x, const int16_t* end, const int8_t* w, int32_t apart,
                           int32_t sums[2][2]) {
  int32_t a, b, first, second, two;
  __asm__ volatile(
      "1: ldr %[second], [%[w], %[apart]]\n"
      "ldr %[first], [%[w]], #4\n"
      LOAD_A_AND_B
      "sxtb16 %[two], %[first]\n"
      "smlad %0, %[a], %[two], %0\n"
      "sxtb16 %[two], %[first], ror #8\n"
      "smlad %0, %[b], %[two], %0\n"
      "sxtb16 %[two], %[second]\n"
      "smlad %1, %[a], %[two], %1\n"
      "sxtb16 %[two], %[second], ror #8\n"
      "smlad %1, %[b], %[two], %1\n"
      "cmp %[x], %[end]\n"
      "bne 1b"
      : "+&r"(sums[0][0]), "+&r"(sums[1][0]), [x] "+&r"(x), [w] "+&r"(w), [a] "=&r"(a),
        [b] "=&r"(b), [first] "=&r"(first), [second] "=&r"(second), [two] "=&r"(two)
      : [apart] "r"(apart), [end] "r"(end)
      : "cc", "memory");
}
// clang-format on

// The usual case: two patches, filters in pairs, and gentle ratios.
NEVER_INLINE void apply_pairs(const Conv* layer, const int16_t* x, int32_t f, int32_t end,
                              int8_t* y) {
  const int32_t length = layer->length, pitch = layer->groups * layer->filters_per_group;
  const int8_t* w = layer->filters.weights + f * length;
  do {
    const int32_t* bias = layer->filters.bias + f;
    int32_t sums[2][2];
    sums[0][0] = sums[0][1] = bias[0];
    sums[1][0] = sums[1][1] = bias[1];
    w = dot_2x2(x, x + 2 * length, w, length, sums) + length;
    const int32_t *ratios = layer->filters.ratios + f, zero = layer->filters.output_zero;
    const int32_t first = ratios[0], second = ratios[1];
    int8_t* to = y + f;
    to[0] = (int8_t)requantize_gentle(sums[0][0], first, zero);
    to[pitch] = (int8_t)requantize_gentle(sums[0][1], first, zero);
    to[1] = (int8_t)requantize_gentle(sums[1][0], second, zero);
    to[pitch + 1] = (int8_t)requantize_gentle(sums[1][1], second, zero);
  } while ((f += 2) != end);
}

// Any case. An odd filter out is paired with itself.
NEVER_INLINE void apply_any(const Conv* layer, const Patches* patches, int32_t f, int32_t end,
                            void* y) {
  for (; f < end; f += 2) {
    const int32_t length = layer->length, g = f + 1 < end ? f + 1 : f;
    const int8_t* w = layer->filters.weights + f * length;
    const int16_t* x = patches->memory;
    int32_t sums[2][2];
    sums[0][0] = sums[0][1] = layer->filters.bias[f];
    sums[1][0] = sums[1][1] = layer->filters.bias[g];
    if (patches->count == 2) {
      dot_2x2(x, x + 2 * length, w, (g - f) * length, sums);
    } else {
      dot_2x1(x, x + length, w, (g - f) * length, sums);
    }
    for (int32_t filter = f; filter <= g; ++filter) {
      for (int32_t slot = 0; slot < patches->count; ++slot) {
        const int32_t at = slot * layer->groups * layer->filters_per_group + filter;
        store_sum(&layer->filters, filter, sums[filter - f][slot], y, at);
      }
    }
  }
}

ALWAYS_INLINE void apply_filters(const Conv* layer, const Patches* patches, int32_t first,
                                 void* y) {
  const int32_t end = first + layer->filters_per_group;
  const int32_t rest =
      patches->count == 2 && layer->is_gentle ? end - (layer->filters_per_group & 1) : first;
  if (rest != first) apply_pairs(layer, patches->memory, first, rest, y);
  if (rest != end) apply_any(layer, patches, rest, end, y);
}
#endif
