// One pass over a tensor, for what would take numpy several.

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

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

// Widens ends[0][channel] downwards and ends[1][channel] upwards to hold x. A NaN spoils both.
void widen_ends(Maps x, Array<float, 2> ends) {
  const size_t channels = x.shape(1), positions = x.shape(2);
  require_shapes(ends.shape(0) == 2 && ends.shape(1) == channels);
  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    float &low = ends.data()[map % channels], &high = ends.data()[channels + map % channels];
    const float* from = x.data() + map * positions;
    Float4 lows[2] = {}, highs[2] = {};  // two of each, for the instructions' latency
    auto unordered = Float4{} != Float4{};
    const auto take = [&](int pair, Float4 values) {
      lows[pair] = values < lows[pair] ? values : lows[pair];
      highs[pair] = values > highs[pair] ? values : highs[pair];
      unordered |= values != values;
    };
    size_t i = 0;
    for (; i + 8 <= positions; i += 8) {
      take(0, four_at(from + i));
      take(1, four_at(from + i + 4));
    }
    for (; i < positions; ++i) take(0, Float4{from[i]});
    for (int lane = 0; lane < 4; ++lane) {
      low = std::min({low, lows[0][lane], lows[1][lane]});
      high = std::max({high, highs[0][lane], highs[1][lane]});
      if (unordered[lane]) low = high = NAN;
    }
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
    to[i] = ((value < 0) | (value > zero_at)) ? kept : 0;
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

// sums[i][k] += table[i][starts[i] + k], where `table` repeats its ends beyond them. A table with
// one row serves every i, and sums with one row take them all.
template <typename Sum>
void add_shifted_rows(Array<const float, 2> table, Array<const int64_t, 1> starts,
                      Array<Sum, 2> sums) {
  const size_t rows = starts.size();
  const int64_t width = table.shape(1), count = sums.shape(1);
  require_shapes(width && (table.shape(0) == 1 || table.shape(0) == rows) &&
                 (sums.shape(0) == 1 || sums.shape(0) == rows));
  for (size_t i = 0; i < rows; ++i) {
    const float* __restrict from = table.data() + i % table.shape(0) * width;
    Sum* __restrict to = sums.data() + i % sums.shape(0) * count;
    const int64_t start = std::clamp(starts.data()[i], -count, width);
    const int64_t first = std::max<int64_t>(-start, 0), end = std::min(width - start, count);
    for (int64_t k = 0; k < first; ++k) to[k] += from[0];
    for (int64_t k = first; k < end; ++k) to[k] += from[start + k];
    for (int64_t k = end; k < count; ++k) to[k] += from[width - 1];
  }
}

// Rounds max(x, floor) - centre to one of `codes` steps, by channel. Writes each error in the units
// of `x`, each channel's lowest and highest value in steps, and a histogram over twice the range.
// Returns, in steps, the sums of the squared values and errors, and how many values were clipped.
std::tuple<double, double, int64_t> tally_rounding(Maps x, float floor,
                                                   Array<const float, 1> centres,
                                                   Array<const float, 1> steps, int zero_point,
                                                   int codes, WrittenMaps errors,
                                                   Array<float, 2> ends, Array<int64_t, 1> counts) {
  const size_t channels = x.shape(1), positions = x.shape(2), bins = counts.size();
  require_shapes(centres.size() == channels && steps.size() == channels &&
                 errors.size() == x.size() && ends.size() == 2 * channels && bins);
  constexpr size_t kBlock = 256, kCopies = 4;  // copies of the histogram, for runs of one bin
  constexpr float kWhole = 0x1.8p23f, kFar = 0x1p22f;  // adding the first rounds up to the second
  const float lowest = -zero_point, highest = codes - 1 - zero_point,
              shift = zero_point + codes / 2;
  const float per_code = bins / (2.0f * codes), last = bins - 1.0f;
  float *lows = ends.data(), *highs = lows + channels;
  std::fill_n(lows, channels, INFINITY);
  std::fill_n(highs, channels, -INFINITY);
  std::vector<int64_t> seen(kCopies * (bins + 1));
  double signal = 0, noise = 0;
  int64_t clipped = 0;
  for (size_t map = 0; map < x.shape(0) * channels; ++map) {
    const size_t channel = map % channels;
    const float centre = centres.data()[channel], step = steps.data()[channel];
    for (size_t start = 0; start < positions; start += kBlock) {
      const size_t count = std::min(kBlock, positions - start);
      const float* from = x.data() + map * positions + start;
      float* __restrict to = errors.data() + map * positions + start;
      float exact[kBlock], error[kBlock], low = lows[channel], high = highs[channel];
      int32_t bin[kBlock], beyond = 0;
      for (size_t i = 0; i < count; ++i) {
        exact[i] = (std::max(from[i], floor) - centre) / step;
        const float code = (std::min(kFar, std::max(-kFar, exact[i])) + kWhole) - kWhole;
        const float kept = std::min(std::max(code, lowest), highest);
        beyond += kept != code;
        error[i] = kept - exact[i];
        to[i] = error[i] * step;
        // Exact zeros, which are never rounded, would dwarf the other bins after a Relu.
        const float place = std::min(last, std::max(0.0f, (code + shift) * per_code));
        bin[i] = static_cast<int32_t>(exact[i] != 0 ? place : last + 1);
      }
      for (size_t i = 0; i < count; ++i) {
        ++seen[bin[i] * kCopies + i % kCopies];
        low = std::min(low, exact[i]);
        high = std::max(high, exact[i]);
      }
      lows[channel] = low;
      highs[channel] = high;
      clipped += beyond;
      signal += sum_of(count, [&](size_t i) { return exact[i] * exact[i]; });
      noise += sum_of(count, [&](size_t i) { return error[i] * error[i]; });
    }
  }
  for (size_t at = 0; at < kCopies * bins; ++at) counts.data()[at / kCopies] += seen[at];
  return {signal, noise, clipped};
}

}  // namespace

void define_passes(nanobind::module_& module) {
  module.def("add_powers", &add_powers, WithoutGil());
  module.def("widen_ends", &widen_ends, WithoutGil());
  module.def("felt_in_sum", &felt_in_sum, WithoutGil());
  module.def("felt_in_levelling", &felt_in_levelling, WithoutGil());
  module.def("tally_rounding", &tally_rounding, WithoutGil());
  module.def("add_signed_rows", &add_signed_rows, WithoutGil());
  module.def("add_shifted_rows", &add_shifted_rows<float>, WithoutGil());
  module.def("add_shifted_rows_to_doubles", &add_shifted_rows<double>, WithoutGil());
}
