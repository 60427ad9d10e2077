// Depthwise convolution at stride 1, in registers. A row is taken as plain bytes, whatever its
// number of channels, and a column of them one vector wide slides down the image.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

// With kAtEdge, some of the column's bytes lie outside the input or the output.
template <class V, int K, bool kAdds, bool kAtEdge>
EIGHTFOLD_INLINE void slide_column(const Slide& in, const Writer<V, 4>& writer, ptrdiff_t start,
                                   const uint8_t* constants) {
  using Int = typename V::Int;
  using Float = typename V::Float;
  using Part = typename V::Part;
  constexpr int kQuads = (K + 3) / 4;
  // Those of a small kernel stay in registers.
  constexpr int kKept = K <= 3 && V::kLanes == 16 ? 8 + 4 * K : 0;
  Int kept[kKept + 1];
  EIGHTFOLD_UNROLL
  for (int i = 8; i < kKept; ++i) kept[i] = load<Int>(constants + i * sizeof(Int));
  const auto constant = [&](int i) {
    return i >= 8 && i < kKept ? kept[i] : load<Int>(constants + i * sizeof(Int));
  };
  const Int fill = splat<Int>(in.fill * 0x01010101u);
  const Part written(0, in.output_row_bytes - start);
  ptrdiff_t taps[K];
  Part inside[K];
  EIGHTFOLD_UNROLL
  for (int x = 0; x < K; ++x) {
    taps[x] = start + in.first_tap + x * in.tap_step;
    inside[x] = Part(-taps[x], in.input_row_bytes - taps[x]);
  }

  Int sums[K][4] = {};  // sums[k] belongs to the output row that takes this input row as its k-th
  for (int y = 0; y < in.rows + K - 1; ++y) {
    Int bytes[K];
    const bool is_padding = unsigned(y - in.rows_above) >= unsigned(in.input_rows);
    EIGHTFOLD_UNROLL
    for (int x = 0; x < K; ++x) {
      if (is_padding) {
        bytes[x] = fill;
        continue;
      }
      const uint8_t* from = in.input + ((y - in.rows_above) * in.input_row_bytes + taps[x]);
      if (x == K - 1) __builtin_prefetch(from + 128);  // for the columns to come
      bytes[x] = kAtEdge ? inside[x].load(from, fill) : load<Int>(from);
    }
    Int quads[kQuads][4];
    EIGHTFOLD_UNROLL
    for (int q = 0; q < kQuads; ++q) {
      const auto tap = [&](int i) { return bytes[lesser(4 * q + i, K - 1)]; };
      V::unpack(quads[q], tap(0), tap(1), tap(2), tap(3));
    }
    EIGHTFOLD_UNROLL
    for (int k = K - 1; k >= 0; --k) {
      if (K > 3 && unsigned(y - k) >= unsigned(in.rows)) continue;
      EIGHTFOLD_UNROLL
      for (int v = 0; v < 4; ++v) {
        sums[k][v] = k > 0 ? sums[k - 1][v] : constant(4 + v);
        EIGHTFOLD_UNROLL
        for (int q = 0; q < kQuads; ++q) {
          sums[k][v] = V::dot(sums[k][v], quads[q][v], constant(8 + (k * kQuads + q) * 4 + v));
        }
      }
    }
    if (y < K - 1) continue;

    const ptrdiff_t at = (y - (K - 1)) * in.output_row_bytes + start;
    Float steps[4];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < 4; ++v) steps[v] = to_float<V>(V::settle(sums[K - 1][v]));
    if constexpr (!kAdds) {
      EIGHTFOLD_UNROLL
      for (int v = 0; v < 4; ++v) steps[v] *= (Float)constant(v);
    } else {
      Int other[4];
      V::unpack(other, written.load(writer.residual + at, fill), Int{}, Int{}, Int{});
      EIGHTFOLD_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Float ratio = (Float)constant(v), residual = to_float<V>(other[v]);
        steps[v] = writer.epilogue == Epilogue::kAddAsA
                       ? writer.template add<Epilogue::kAddAsA>(steps[v], ratio, residual)
                       : writer.template add<Epilogue::kAddAsB>(steps[v], ratio, residual);
      }
    }

    const Int codes = V::pack(steps, writer.clamp);
    kAtEdge ? written.store(writer.data + at, codes) : store(writer.data + at, codes);
  }
}

template <class V, int K, bool kAdds>
__attribute__((noinline)) void slide_columns(const Slide& __restrict in,
                                             const Writer<V, 4>& __restrict writer) {
  constexpr ptrdiff_t kWidth = 4 * V::kLanes, kColumnBytes = (8 + 4 * K * ((K + 3) / 4)) * kWidth;
  const ptrdiff_t reach = in.first_tap + (K - 1) * in.tap_step + kWidth;
  int phase = 0;
  for (ptrdiff_t start = 0; start < in.output_row_bytes; start += kWidth) {
    const uint8_t* constants = in.constants + phase * kColumnBytes;
    const bool is_inside = start + in.first_tap >= 0 && start + reach <= in.input_row_bytes &&
                           start + kWidth <= in.output_row_bytes;
    is_inside && !kAdds ? slide_column<V, K, kAdds, false>(in, writer, start, constants)
                        : slide_column<V, K, kAdds, true>(in, writer, start, constants);
    if (++phase == in.period) phase = 0;
  }
}

template <class V, int K>
void slide(const Slide& in) {
  Output output = in.output;
  output.multiplier = reinterpret_cast<const float*>(in.constants);  // each column has its own
  const Writer<V, 4> writer(output);
  output.epilogue == Epilogue::kCodes ? slide_columns<V, K, false>(in, writer)
                                      : slide_columns<V, K, true>(in, writer);
}

}  // namespace
}  // namespace eightfold
