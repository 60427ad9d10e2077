// The sliding window of a convolution or a pool, and padded copies of what it covers.
#pragma once

#include "../core/step.h"

namespace eightfold {

// How many input places `outputs` consecutive outputs cover, padding included.
inline int extent(const Span& span, int outputs) {
  return (outputs - 1) * span.stride + (span.kernel - 1) * span.dilation + 1;
}

// Whatever lies outside the input is padding, so any size of output is safe to compute.
struct Window {
  explicit Window(const Setup& setup);

  int taps() const { return rows.kernel * columns.kernel; }
  Range rows_read(Range output_rows) const;

  Span rows, columns;
  int input_height;
  bool overhangs;  // some tap falls outside the input
};

// Copies rows x columns pixels from (top, left) on, with `fill` for those outside the input or
// below `bottom`.
void copy_padded(const View& input, int top, int left, int rows, int columns, int bottom,
                 uint8_t fill, uint8_t* to);

}  // namespace eightfold
