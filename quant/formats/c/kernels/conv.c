#include "conv_dsp.c"
#include "conv_helium.c"
#include "conv_portable.c"

// Gathers the patch of an output pixel in the weights' order. x starts at the group's channels.
static void read_patch(const Conv* restrict layer, const int8_t* x, int32_t pixel, Patches patches,
                       int32_t slot) {
  const Span *rows = &layer->window.rows, *columns = &layer->window.columns;
  const int32_t channels = layer->window.channels, depth = channels / layer->groups;
  const int32_t line = pixel / columns->outputs, image = line / rows->outputs;
  const Taps down = taps_inside(rows, line - image * rows->outputs);
  const Taps across = taps_inside(columns, pixel - line * columns->outputs);
  const int32_t together = depth == channels && columns->dilation == 1 ? across.count : 1;
  if (down.count != rows->kernel || across.count != columns->kernel) {
    fill_patch(patches, slot, layer->filters.input_zero);
  }
  const int32_t corner = (image * rows->size + down.place) * columns->size + across.place;
  const int32_t from_step = rows->dilation * columns->size * channels;
  const int32_t at_step = columns->kernel * depth;
  for (int32_t j = 0; j < across.count; j += together) {
    int32_t from = (corner + j * columns->dilation) * channels;
    int32_t at = down.first * at_step + (across.first + j) * depth;
    for (int32_t i = down.count; i; --i, from += from_step, at += at_step) {
      put_codes(patches, slot, at, x + from, together * depth);
    }
  }
}

// `scratch` holds `length` values for each of two pixels, or for the only one.
static void conv(const Conv* restrict layer, const int8_t* x, void* y, int16_t* scratch) {
  const Window* window = &layer->window;
  const int32_t pixels = window->images * window->rows.outputs * window->columns.outputs;
  const int32_t depth = window->channels / layer->groups;
  const int32_t pixel_bytes =
      layer->groups * layer->filters_per_group * (layer->filters.ratios ? 1 : 4);
  Patches patches;
  patches.memory = scratch;
  patches.length = layer->length;
  for (int32_t pixel = 0; pixel < pixels; pixel += 2) {
    patches.count = pixel + 1 < pixels ? 2 : 1;
    for (int32_t group = 0; group < layer->groups; ++group) {
      const int8_t* channels = x + group * depth;
      for (int32_t slot = 0; slot < patches.count; ++slot) {
        if (layer->is_pointwise) {
          put_codes(patches, slot, 0, channels + (pixel + slot) * window->channels, depth);
        } else {
          read_patch(layer, channels, pixel + slot, patches, slot);
        }
      }
      apply_filters(layer, &patches, group * layer->filters_per_group,
                    (int8_t*)y + pixel * pixel_bytes);
    }
  }
}
