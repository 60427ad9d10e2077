// Products of two activations, and attention, which keeps only a block of rows of its scores.
// Factors are int16, since two bytes of codes would saturate without VNNI, and since attention's
// weights need more than 8 bits. runtime/ops/attention.py is the specification.
#pragma once

#include "product.h"
#include "wide.h"

namespace eightfold {
namespace {

// A right factor is packed as [panel][pair of terms][column][2].
template <class V>
constexpr int kPanelColumns = V::kTileVectors * V::kLanes;

constexpr int padded_length(int length) {
  return (length + kRowGranule - 1) / kRowGranule * kRowGranule;
}

// Zero beyond the row's end.
template <class V>
EIGHTFOLD_INLINE typename V::Int shortened(const Rows& rows, int row, int at) {
  using Signed = typename V::Signed;
  typename V::Int codes[1];
  load_codes<V>(codes, rows.data + rows.starts[row], at, rows.is_wide);
  const Signed shorts = (Signed)(codes[0] - uint32_t(rows.zero)) >> rows.shift;
  return (typename V::Int)(shorts & first_lanes<V>(rows.length - at));
}

template <class V>
EIGHTFOLD_INLINE void store_shorts(int16_t* to, typename V::Int lanes) {
  store(to, __builtin_convertvector(lanes, typename V::HalfShorts));
}

template <class V>
EIGHTFOLD_INLINE void shorten_row(const Rows& rows, int row, int16_t* to) {
  for (int at = 0; at < rows.length; at += V::kLanes) {
    store_shorts<V>(to + at, shortened<V>(rows, row, at));
  }
}

// Each row becomes a column. `spare` has room for one row.
template <class V>
void pack_as_columns(const Rows rows, int16_t* spare, uint8_t* packed) {
  constexpr int kColumns = kPanelColumns<V>;
  const ptrdiff_t pairs = (rows.length + 1) / 2;
  for (int row = 0; row < rows.count; ++row) {
    shorten_row<V>(rows, row, spare);
    uint8_t* to = packed + 4 * (row / kColumns * pairs * kColumns + row % kColumns);
    for (int i = 0; i < pairs; ++i) store(to + 4 * i * kColumns, load<uint32_t>(spare + 2 * i));
  }
}

// Each row is a term. An odd last one is paired with itself, and meets a weight of zero.
template <class V>
void pack_as_terms(const Rows rows, uint8_t* packed) {
  constexpr int kColumns = kPanelColumns<V>;
  const ptrdiff_t pairs = (rows.count + 1) / 2;
  for (int i = 0; i < pairs; ++i) {
    for (int at = 0; at < rows.length; at += V::kLanes) {
      const auto even = shortened<V>(rows, 2 * i, at);
      const auto odd = shortened<V>(rows, lesser(2 * i + 1, rows.count - 1), at);
      store(packed + 4 * ((at / kColumns * pairs + i) * kColumns + at % kColumns),
            (even & 0xFFFF) | odd << 16);
    }
  }
}

// Rows of int16 times a packed factor. Each `run` pairs are added exactly, and those sums in float.
struct ShortProduct {
  const int16_t* rows;
  ptrdiff_t step;
  int count;
  const uint8_t* packed;
  int pairs, run, columns;
  float* sums;
  ptrdiff_t sums_step;
};

template <class V, int P, int N>
__attribute__((noinline)) void multiply_short_tiles(const ShortProduct& in, const uint8_t* panel,
                                                    float* column, int begin, int end) {
  using Int = typename V::Int;
  using Float = typename V::Float;
  const ptrdiff_t step = in.step, sums_step = in.sums_step;
  for (int first = 0; first < in.pairs; first += in.run) {
    const int last = lesser(first + in.run, in.pairs);
    for (int row = begin; row < end; row += P) {
      const int16_t* left = in.rows + row * step + 2 * first;
      const uint8_t* right = panel + ptrdiff_t{4} * first * kPanelColumns<V>;
      Int sums[P][N] = {};
      for (int i = last - first; i > 0; --i, left += 2, right += 4 * kPanelColumns<V>) {
        Int pairs[N];
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) pairs[v] = load<Int>(right + v * sizeof(Int));
        EIGHTFOLD_UNROLL
        for (int p = 0; p < P; ++p) {
          const Int shared = splat<Int>(load<uint32_t>(left + p * step));
          EIGHTFOLD_UNROLL
          for (int v = 0; v < N; ++v) sums[p][v] = V::dot_shorts(sums[p][v], shared, pairs[v]);
        }
      }
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) {
          float* to = column + (row + p) * sums_step + v * V::kLanes;
          const Float sum = to_float<V>(V::settle(sums[p][v]));
          store(to, first ? load<Float>(to) + sum : sum);
        }
      }
    }
  }
}

// Writes whole vectors.
template <class V>
void multiply_shorts(const ShortProduct& in) {
  const Tiling<V::kTilePixels> tiling(in.count);
  for_channels<V>(in.columns, [&](auto vectors, int column) {
    const uint8_t* panel = in.packed + ptrdiff_t{4} * column * in.pairs;
    tiling.each([&](auto size, int begin, int end) {
      multiply_short_tiles<V, decltype(size)::value, decltype(vectors)::value>(
          in, panel, in.sums + column, begin, end);
    });
  });
}

// Calls body(first, count) once `sums` holds the products of those left rows.
template <class V, class Body>
EIGHTFOLD_INLINE void for_row_blocks(const RowProduct& in, Body body) {
  const int step = padded_length(in.left.length), pairs = (in.left.length + 1) / 2;
  pack_as_columns<V>(in.right, in.shorts, in.packed);
  for (int first = 0; first < in.left.count; first += kRowBlock) {
    const int count = lesser(kRowBlock, in.left.count - first);
    for (int i = 0; i < count; ++i) shorten_row<V>(in.left, first + i, in.shorts + i * step);
    multiply_shorts<V>({in.shorts, step, count, in.packed, pairs, pairs, in.right.count, in.sums,
                        padded_length(in.right.count)});
    body(first, count);
  }
}

// Rounds fma(sums, ratio, offset) to exactly `length` codes: another thread may own the next.
template <class V>
EIGHTFOLD_INLINE void write_row(const CodeWriter<V>& writer, const float* sums, int length,
                                float ratio, float offset, uint8_t* to) {
  using Float = typename V::Float;
  const int size = writer.is_wide ? 4 : 1;
  for (int at = 0; at < length; at += V::kLanes) {
    const Float steps[1] = {
        V::fma(load<Float>(sums + at), splat<Float>(ratio), splat<Float>(offset))};
    if (at + V::kLanes <= length) {
      writer.write(to, at, steps);
    } else {
      uint8_t codes[sizeof(Float)];
      writer.write(codes, 0, steps);
      __builtin_memcpy(to + at * size, codes, (length - at) * size);
    }
  }
}

template <class V>
void multiply_rows(const RowProduct& arguments) {
  const RowProduct in = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  for_row_blocks<V>(in, [&](int first, int count) {
    for (int i = 0; i < count; ++i) {
      write_row(writer, in.sums + i * padded_length(in.right.count), in.right.count, in.ratio, 0,
                in.output + (first + i) * in.output_pitch);
    }
  });
}

// Turns a row of products into scores, in place, and returns the highest.
template <class V>
EIGHTFOLD_INLINE float score_row(float* row, int length, float ratio, const float* mask) {
  using Float = typename V::Float;
  constexpr float kFar = 0x1p100f, kOctavesInOne = 1.44269502f;
  const Float lowest = splat<Float>(-__builtin_inff());
  const auto scores = [&](int at) __attribute__((always_inline)) {
    if (!mask) return load<Float>(row + at) * ratio;
    const Float given = load_floats<V>(mask + at, length - at);
    const Float finite = V::min(V::max(given, splat<Float>(-kFar)), splat<Float>(kFar));
    return V::fma(load<Float>(row + at), splat<Float>(ratio), finite * kOctavesInOne);
  };
  const int last = (length - 1) / V::kLanes * V::kLanes;
  Float top = first_lanes<V>(length - last) ? scores(last) : lowest;
  store(row + last, top);
  for (int at = 0; at < last; at += V::kLanes) {
    const Float own = scores(at);
    store(row + at, own);
    top = V::max(own, top);
  }
  return across_lanes<float>(top, [](auto a, auto b) { return greater(a, b); });
}

// weights = round(8191 * 2^(scores - top)), in whole vectors. Returns their sum.
template <class V>
EIGHTFOLD_INLINE uint32_t weigh_row(const float* scores, int length, float top, int16_t* weights) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  constexpr float kTerms[] = {450.579625f, 1983.95057f, 5678.68019f, 8191.0f};
  Int total{};
  for (int at = 0; at < length; at += V::kLanes) {
    const Float below = V::max(load<Float>(scores + at) - top, splat<Float>(-15.0f));
    const Float octaves = below + kRounder, rest = below - (octaves - kRounder);
    Float power = splat<Float>(kTerms[0]);
    EIGHTFOLD_UNROLL
    for (int i = 1; i < 4; ++i) power = V::fma(power, rest, splat<Float>(kTerms[i]));
    // kRounder leaves a whole number in the low bits, from where it is added to the exponent.
    const Int weight = (Int)((Float)((Int)power + ((Int)octaves << 23)) + kRounder) & 0xFFFF;
    total += weight;
    store_shorts<V>(weights + at, weight);
  }
  return lane_sum(total);
}

template <class V>
void attend(const RowProduct& scoring, const Attention& arguments) {
  constexpr int kExactPairs = 32;
  const RowProduct in = scoring;
  const Attention with = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  const int keys = in.right.count, step = padded_length(keys), depth = with.values.length;
  pack_as_terms<V>(with.values, with.packed);
  for_row_blocks<V>(in, [&](int first, int count) {
    float tops[kRowBlock], ratios[kRowBlock];
    for (int i = 0; i < count; ++i) {
      const float* mask = with.mask ? with.mask + with.mask_starts[first + i] : nullptr;
      tops[i] = score_row<V>(in.sums + i * step, keys, in.ratio, mask);
    }
    for (int i = 0; i < count; ++i) {
      const uint32_t total =
          weigh_row<V>(in.sums + i * step, keys, tops[i], with.weights + i * step);
      ratios[i] = with.ratio / float(total);
    }
    multiply_shorts<V>({with.weights, step, count, with.packed, (keys + 1) / 2, kExactPairs, depth,
                        with.sums, padded_length(depth)});
    for (int i = 0; i < count; ++i) {
      write_row(writer, with.sums + i * padded_length(depth), depth, ratios[i], with.offset,
                in.output + (first + i) * in.output_pitch);
    }
  });
}

}  // namespace
}  // namespace eightfold
