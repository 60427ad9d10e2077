// One pass over a tensor, for what would take numpy several.

#include <algorithm>
#include <cstdint>

#include "arrays.h"

namespace {

// sums[power - 1][channel] += the sum of x and of its square.
void add_powers(Maps x, Array<double, 2> sums) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  require_shapes(sums.shape(0) == 2 && sums.shape(1) == channels);
  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    double total = 0, squares = 0;
    for (size_t i = 0; i < positions; ++i) {
      const double value = x.data()[map * positions + i];
      total += value;
      squares += value * value;
    }
    sums.data()[map % channels] += total;
    sums.data()[channels + map % channels] += squares;
  }
}

// The part of `x` that clipping could change Relu(x + other) by.
void felt_in_sum(Array<const float, 1> x, Array<const float, 1> other, Array<float, 1> felt) {
  const size_t count = x.size();
  require_shapes(other.size() == count && felt.size() == count);
  const float* __restrict values = x.data(), * __restrict others = other.data();
  float* __restrict to = felt.data();
  for (size_t i = 0; i < count; ++i) {
    const float value = values[i], zero_at = -others[i];
    const float kept = std::max(value, std::min(zero_at, 0.0f));
    to[i] = (value < 0) | (value > zero_at) ? kept : 0;
  }
}

// Clips `x` to [low, high], and multiplies `gradient` by the slope there: slopes[x * per_unit +
// centre].
void felt_in_levelling(Array<const float, 1> x, Array<const float, 1> gradient, float low,
                       float high, Array<const float, 1> slopes, float per_unit,
                       Array<float, 2> felt) {
  const size_t count = x.size();
  require_shapes(gradient.size() == count && felt.shape(0) == 2 && felt.shape(1) == count &&
                 slopes.size());
  const float centre = slopes.size() / 2.0f, last = slopes.size() - 1.0f;
  const float *values = x.data(), *g = gradient.data(), *table = slopes.data();
  float* __restrict to = felt.data();
  for (size_t i = 0; i < count; ++i) {
    const float value = std::min(std::max(values[i], low), high);
    to[i] = value;
    to[count + i] = std::min(last, std::max(0.0f, value * per_unit + centre));  // 0 for a NaN
  }
  for (size_t i = 0; i < count; ++i)
    to[count + i] = g[i] * table[static_cast<int32_t>(to[count + i])];
}

// sketch[rows[i]] += signs[i] * x[i], for each row i of `x`.
void add_signed_rows(Array<const float, 2> x, Array<const int64_t, 1> rows,
                     Array<const float, 1> signs, Array<float, 2> sketch) {
  const size_t width = x.shape(1);
  require_shapes(rows.size() == x.shape(0) && signs.size() == x.shape(0) &&
                 sketch.shape(1) == width);
  for (size_t i = 0; i < x.shape(0); ++i) {
    require_shapes(static_cast<size_t>(rows.data()[i]) < sketch.shape(0));
    const float sign = signs.data()[i], *__restrict from = x.data() + i * width;
    float* __restrict to = sketch.data() + rows.data()[i] * width;
    for (size_t at = 0; at < width; ++at) to[at] += sign * from[at];
  }
}

}  // namespace

void define_passes(nanobind::module_& module) {
  module.def("add_powers", &add_powers, WithoutGil());
  module.def("felt_in_sum", &felt_in_sum, WithoutGil());
  module.def("felt_in_levelling", &felt_in_levelling, WithoutGil());
  module.def("add_signed_rows", &add_signed_rows, WithoutGil());
}
