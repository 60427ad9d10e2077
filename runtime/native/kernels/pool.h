// Max and average pooling, a row of output at a time.
#pragma once

#include "inside.h"
#include "vectors.h"

namespace eightfold {
namespace {

// The taps of one output pixel that fall inside the row.
struct Taps {
  EIGHTFOLD_INLINE Taps(const PoolRow& row, int x) {
    const Span& span = row.columns;
    const Inside inside(span, x, row.width);
    count = inside.count;
    first = row.input + inside.first * row.pitch;
    step = span.dilation * row.pitch;
  }

  template <class Visit>
  EIGHTFOLD_INLINE void each(const PoolRow& row, int channel, Visit visit) const {
    for (int y = 0; y < row.rows; ++y) {
      const uint8_t* line = first + y * row.row_step + channel;
      for (int x = 0; x < count; ++x) visit(line + x * step);
    }
  }

  const uint8_t* first;
  ptrdiff_t step;
  int count;
};

template <class V>
void max_pool(const PoolRow& arguments) {
  const PoolRow row = arguments;
  for (int x = 0; x < row.output_width; ++x) {
    const Taps taps(row, x);
    int channel = 0;
    const auto pool = [&](auto most) {
      using Bytes = decltype(most);
      taps.each(row, channel, [&](const uint8_t* at) { most = greater(most, load<Bytes>(at)); });
      store(row.output + x * row.output_pitch + channel, most);
      channel += sizeof most;
    };
    while (channel + 4 * V::kLanes <= row.channels) pool(typename V::Bytes{});
    while (channel < row.channels) pool(Granule{});
  }
}

template <class V>
void average_pool(const PoolRow& arguments) {
  using Int = typename V::Int;
  const PoolRow row = arguments;
  const typename V::Clamp clamp(row.rounding);
  for (int x = 0; x < row.output_width; ++x) {
    const Taps taps(row, x);
    const Int start = splat<Int>(0u - uint32_t(row.zero) * row.rows * taps.count);
    const float multiplier = row.multipliers[x];
    for_channels<V>(row.channels, [&](auto count, int channel) {
      constexpr int N = decltype(count)::value;
      Int sums[N];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) sums[v] = start;
      taps.each(row, channel, [&](const uint8_t* at) {
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) sums[v] += V::widen(at + v * V::kLanes);
      });
      typename V::Float steps[N];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) steps[v] = to_float<V>(sums[v]) * multiplier;
      V::store_codes(row.output + x * row.output_pitch + channel, steps, clamp);
    });
  }
}

}  // namespace
}  // namespace eightfold
