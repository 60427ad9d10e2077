// 3x3 depthwise convolution at stride 2, as slide.h does it at stride 1. Neighbouring output bytes
// do not read neighbouring input bytes, so a vector is loaded as two granules of channels.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

// `firsts` are where in a row the first tap of each granule reads.
template <class V, bool kAtEdge>
EIGHTFOLD_INLINE void halve_column(const Slide& in, const Writer<V, 4>& writer, ptrdiff_t start,
                                   const ptrdiff_t (&firsts)[2], const uint8_t* constants) {
  using Int = typename V::Int;
  using Float = typename V::Float;
  const auto constant = [&](int i) { return load<Int>(constants + i * sizeof(Int)); };
  const Int fill = splat<Int>(in.fill * 0x01010101u);
  const typename V::Part written(0, in.output_row_bytes - start);
  Int quads[4], sums[4];
  const auto read_row = [&](int y) __attribute__((always_inline)) {
    if (unsigned(y - in.rows_above) >= unsigned(in.input_rows)) {
      quads[0] = quads[1] = quads[2] = quads[3] = fill;
      return;
    }
    const uint8_t* row = in.input + (y - in.rows_above) * in.input_row_bytes;
    const auto granule = [&](int half, int x) {
      const ptrdiff_t at = firsts[half] + x * in.tap_step;
      const bool is_padding = kAtEdge && size_t(at) >= size_t(in.input_row_bytes);
      return is_padding ? load<Granule>(&fill) : load<Granule>(row + at);
    };
    const auto tap = [&](int x) { return V::join(granule(0, x), granule(1, x)); };
    const Int last = tap(2);
    V::unpack(quads, tap(0), tap(1), last, last);
  };
  const auto add_row = [&](int k) __attribute__((always_inline)) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < 4; ++v) {
      sums[v] = V::dot(k > 0 ? sums[v] : constant(4 + v), quads[v], constant(8 + 4 * k + v));
    }
  };

  read_row(0);
  for (int y = 0; y < in.rows; ++y) {
    add_row(0);
    read_row(2 * y + 1), add_row(1);
    read_row(2 * y + 2), add_row(2);
    Float steps[4];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < 4; ++v) steps[v] = to_float<V>(V::settle(sums[v])) * (Float)constant(v);
    const Int codes = V::pack(steps, writer.clamp);
    uint8_t* to = writer.data + y * in.output_row_bytes + start;
    kAtEdge ? written.store(to, codes) : store(to, codes);
  }
}

template <class V>
void slide_halving(const Slide& arguments) {
  constexpr ptrdiff_t kWidth = 2 * kChannelGranule, kColumnBytes = (8 + 4 * 3) * kWidth;
  const Slide in = arguments;
  Output output = in.output;
  output.multiplier = reinterpret_cast<const float*>(in.constants);  // each column has its own
  const Writer<V, 4> writer(output);
  ptrdiff_t pixel = in.first_tap, channel = 0;
  int phase = 0;
  for (ptrdiff_t start = 0; start < in.output_row_bytes; start += kWidth) {
    ptrdiff_t firsts[2];
    for (ptrdiff_t& first : firsts) {
      first = pixel + channel;
      if ((channel += kChannelGranule) == writer.pitch) channel = 0, pixel += 2 * writer.pitch;
    }
    const uint8_t* constants = in.constants + phase * kColumnBytes;
    const bool is_inside = firsts[0] >= 0 && firsts[1] + 2 * in.tap_step < in.input_row_bytes &&
                           start + kWidth <= in.output_row_bytes;
    is_inside ? halve_column<V, false>(in, writer, start, firsts, constants)
              : halve_column<V, true>(in, writer, start, firsts, constants);
    if (++phase == in.period) phase = 0;
  }
}

}  // namespace
}  // namespace eightfold
