#include "filters.c"
#include "window.c"

// Weights are [filter][row][column][channel of the group], each filter filled up with zeros to
// `length`, a multiple of 4. The bias has the input's zero point in it, so codes are multiplied as
// they are. Without ratios, the output is the int32 sums.
typedef struct {
  Window window;
  int32_t groups, filters_per_group, length;
  int32_t is_pointwise;  // each output pixel reads just the input pixel of the same number
  int32_t is_gentle;     // it has ratios, and `requantize_gentle` takes them all
  Filters filters;
} Conv;

// A patch is the `length` codes that one output pixel sees of a group. Those past the last tap meet
// zero weights, and may be anything. `memory` has two bytes a code for `count` patches, 1 or 2.
// Each instruction set lays them out in its own way, and has three functions:
//   fill_patch(patches, slot, code)              sets a whole patch to one code
//   put_codes(patches, slot, at, from, count)    copies codes into a patch, from its place `at` on
//   apply_filters(layer, patches, first, y)      writes the results of the group that starts at
//                                                filter `first`, where y is the first patch's pixel
typedef struct {
  int16_t* memory;
  int32_t count, length;
} Patches;

// Writes one result, from a sum that has its bias.
static inline void store_sum(const Filters* filters, int32_t filter, int32_t sum, void* y,
                             int32_t at) {
  if (filters->ratios) {
    ((int8_t*)y)[at] = (int8_t)requantize(sum, filters->ratios[filter], filters->output_zero);
  } else {
    ((int32_t*)y)[at] = sum;
  }
}
