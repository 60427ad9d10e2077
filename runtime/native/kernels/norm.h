// Layer, RMS, group and instance normalisation. Moments are integers, so no order of adding
// matters.
#pragma once

#include "moments.h"
#include "wide.h"

namespace eightfold {
namespace {

template <class V>
EIGHTFOLD_INLINE typename V::Int centred_codes(const Operand& input, const uint8_t* pixel, int c) {
  typename V::Int codes[1];
  load_codes<V>(codes, pixel, c, input.is_wide);
  return codes[0] - uint32_t(input.zero);
}

// Sums of up to kMostSummed numbers in each lane, and of their squares.
template <class V>
struct LaneMoments {
  using Int = typename V::Int;

  EIGHTFOLD_INLINE void add(Int x) {
    const Int square = x * x;
    sums += x, wrapped += square, upper += square >> 16;
  }

  static EIGHTFOLD_INLINE int64_t whole(uint32_t wrapped, uint32_t upper) {
    return (int64_t{upper} << 16) + uint32_t(wrapped - (upper << 16));
  }

  Int sums{}, wrapped{}, upper{};  // the last two give the squares: modulo 2^32, and over 2^16
};

// `standard` takes a channel and its codes, as floats, to their standard scores.
template <class V, class Standard>
EIGHTFOLD_INLINE void write_normal(const Normalisation& in, const CodeWriter<V>& writer, int pixel,
                                   Standard standard) {
  using Float = typename V::Float;
  for_channels<V>(in.channels, [&](auto count, int channel) __attribute__((always_inline)) {
    constexpr int N = decltype(count)::value;
    typename V::Int codes[N];
    load_codes<V>(codes, in.input.data + pixel * in.input.pitch, channel, in.input.is_wide);
    Float steps[N];
    EIGHTFOLD_UNROLL
    for (int v = 0, c = channel; v < N; ++v, c += V::kLanes) {
      steps[v] = V::fma(standard(c, to_float<V>(codes[v])), load<Float>(in.gains + c),
                        load<Float>(in.shifts + c));
    }
    writer.write(in.output + pixel * in.output_pitch, channel, steps);
  });
}

// Each pixel by its own moments. Needs: channels <= kMostSummed.
template <class V>
void normalise_pixels(const Normalisation& arguments) {
  constexpr int kAtATime = 8;  // so that the square roots overlap
  const Normalisation in = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  const int last = (in.channels - 1) / V::kLanes * V::kLanes;
  const auto inside = (typename V::Int)first_lanes<V>(in.channels - last);
  const double share = 1.0 / in.channels;
  for (int first = 0; first < in.pixels; first += kAtATime) {
    const int count = lesser(kAtATime, in.pixels - first);
    Standardiser each[kAtATime];
    for (int i = 0; i < count; ++i) {
      const uint8_t* pixel = in.input.data + (first + i) * in.input.pitch;
      LaneMoments<V> lanes;
      for (int c = 0; c < last; c += V::kLanes) lanes.add(centred_codes<V>(in.input, pixel, c));
      lanes.add(centred_codes<V>(in.input, pixel, last) & inside);
      const int64_t squares = lanes.whole(lane_sum(lanes.wrapped), lane_sum(lanes.upper));
      each[i] = standardiser(in, int32_t(lane_sum(lanes.sums)), squares, share);
    }
    for (int i = 0; i < count; ++i) {
      const Standardiser own = each[i];
      write_normal(in, writer, first + i,
                   [=](int, auto x) { return (x - own.centre) * own.inverse; });
    }
  }
}

// Each channel by its own entries.
template <class V>
void normalise_channels(const Normalisation& arguments, const float* centres,
                        const float* inverses) {
  using Float = typename V::Float;
  const Normalisation in = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  for (int i = 0; i < in.pixels; ++i) {
    write_normal(in, writer, i, [=](int c, Float x) {
      return (x - load<Float>(centres + c)) * load<Float>(inverses + c);
    });
  }
}

// Adds to each channel's moments, in whole vectors. Needs: pixels <= kMostSummed.
template <class V>
void add_moments(const Normalisation& arguments, int64_t* sums, int64_t* squares) {
  const Normalisation in = arguments;
  for (int c = 0; c < in.channels; c += V::kLanes) {
    LaneMoments<V> lanes;
    for (int i = 0; i < in.pixels; ++i) {
      lanes.add(centred_codes<V>(in.input, in.input.data + i * in.input.pitch, c));
    }
    for (int j = 0; j < V::kLanes; ++j) {
      sums[c + j] += int32_t(lanes.sums[j]);
      squares[c + j] += lanes.whole(lanes.wrapped[j], lanes.upper[j]);
    }
  }
}

}  // namespace
}  // namespace eightfold
