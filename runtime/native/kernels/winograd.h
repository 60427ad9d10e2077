// The input and output transforms of exact integer Winograd F(4x4, 3x3).
// ops/conv_winograd.cpp says why they are exact.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

// Twice applied to uint8 less 128, the results stay within +-12800.
template <class Shorts>
EIGHTFOLD_INLINE void transform_inputs(const Shorts (&d)[6], Shorts (&out)[6]) {
  const Shorts even = d[4] - d[2], odd = d[3] - d[1];
  const Shorts far_even = d[4] - d[2] * 4, far_odd = d[3] - d[1] * 4;
  out[0] = (d[0] - d[2]) * 4 + even;
  out[1] = far_even + far_odd;
  out[2] = far_even - far_odd;
  out[3] = even + (odd + odd);
  out[4] = even - (odd + odd);
  out[5] = (d[5] - d[3]) - odd * 4;
}

// The last factor of 4 was left out of the weights, so that they fit int16.
template <class Int>
EIGHTFOLD_INLINE void transform_products(const Int (&m)[6], Int (&out)[4]) {
  const Int near_sum = m[1] + m[2], near_gap = m[1] - m[2];
  const Int far_sum = m[3] + m[4], far_gap = m[3] - m[4];
  const Int far_gap2 = far_gap + far_gap;
  out[0] = m[0] + near_sum + far_sum;
  out[1] = near_gap + far_gap2;
  out[2] = near_sum + (far_sum << 2);
  out[3] = near_gap + ((far_gap2 + m[5]) << 2);
}

template <class V>
void winograd_input(const WinogradInput& arguments) {
  using Shorts = typename V::Shorts;
  const WinogradInput in = arguments;
  const Transformed& out = in.transformed;
  for (int tile = 0; tile < in.tiles; ++tile) {
    uint8_t* const transformed = out.data + tile * out.tile_bytes;
    for (int term = 0; term < in.terms; term += V::kLanes) {
      const uint8_t* from = in.input + in.starts[tile] + 2 * term;
      uint8_t* to = transformed + 4 * term;
      Shorts half[6][6], line[6], done[6];
      EIGHTFOLD_UNROLL
      for (int y = 0; y < 6; ++y, from += in.row_bytes) {
        EIGHTFOLD_UNROLL
        for (int x = 0; x < 6; ++x) line[x] = V::widen_to_shorts(from + x * in.pitch);
        transform_inputs(line, half[y]);
      }
      EIGHTFOLD_UNROLL
      for (int x = 0; x < 6; ++x) {
        EIGHTFOLD_UNROLL
        for (int y = 0; y < 6; ++y) line[y] = half[y][x];
        transform_inputs(line, done);
        if (x == 1) done[1] -= 36 * 128;  // the only position that a constant reaches
        EIGHTFOLD_UNROLL
        for (int y = 0; y < 6; ++y, to += out.position_bytes) store(to, done[y]);  // at 6x + y
      }
    }
    if constexpr (V::kFoldsTerms) {
      for (int position = 0; position < kWinogradPositions; position += 4) {
        V::find_excess(transformed + position * out.position_bytes, out.position_bytes, in.terms,
                       out.excess + tile * kWinogradPositions + position);
      }
    }
  }
}

// Needs: each true sum, without its bias, below 2^25 in magnitude.
template <class V>
void winograd_output(const WinogradOutput& tile, const Output& output) {
  using Int = typename V::Int;
  constexpr uint32_t kInverseOfNine = 0x38E38E39;
  with_count<V::kTileVectors>(tile.vectors, [&](auto count) {
    constexpr int N = decltype(count)::value;
    Int sums[16][N];
    for (int v = 0; v < N; ++v) {
      const uint8_t* from = tile.products + v * sizeof(Int);
      const Int bias = load<Int>(tile.bias + v * V::kLanes);
      Int half[6][4], line[6], done[4];
      EIGHTFOLD_UNROLL
      for (int x = 0; x < 6; ++x) {
        EIGHTFOLD_UNROLL
        for (int y = 0; y < 6; ++y, from += tile.position_bytes) line[y] = load<Int>(from);
        transform_products(line, half[x]);
      }
      EIGHTFOLD_UNROLL
      for (int y = 0; y < 4; ++y) {
        EIGHTFOLD_UNROLL
        for (int x = 0; x < 6; ++x) line[x] = half[x][y];
        transform_products(line, done);
        EIGHTFOLD_UNROLL
        for (int x = 0; x < 4; ++x) {  // done holds 576 = 9 * 64 times the sum, modulo 2^32
          sums[4 * y + x][v] = (Int)((typename V::Signed)(done[x] * kInverseOfNine) >> 6) + bias;
        }
      }
    }
    const Writer<V, N> writer(output);
    int32_t places[16];
    for (int i = 0; i < 16; ++i) places[i] = tile.place + i / 4 * tile.width + i % 4;
    if (tile.columns == 4) return finish<V, N>(writer, sums, places, 4 * tile.rows);
    for (int y = 0; y < tile.rows; ++y) {
      finish<V, N>(writer, sums + 4 * y, places + 4 * y, tile.columns);
    }
  });
}

}  // namespace
}  // namespace eightfold
