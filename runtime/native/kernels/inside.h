#pragma once

#include "kernels.h"

namespace eightfold {
namespace {

// The taps of one output that fall inside an axis of `size` places: where they start, and how many.
struct Inside {
  Inside(const Span& span, int output, int size)
      : first(output * span.stride - span.before), count(span.kernel) {
    if (first < 0) {
      const int skipped = (span.dilation - 1 - first) / span.dilation;
      first += skipped * span.dilation;
      count -= skipped;
    }
    if (count <= 0 || first >= size) {
      first = count = 0;
    } else if (first + (count - 1) * span.dilation >= size) {
      count = (size - 1 - first) / span.dilation + 1;
    }
  }

  int first, count;
};

}  // namespace
}  // namespace eightfold
