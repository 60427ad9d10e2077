// The 36 matrix products between Winograd's input and output transforms.
#pragma once

#include "product.h"

namespace eightfold {
namespace {

struct WinogradRun {
  const uint8_t* input;
  const int32_t* input_excess;
  const int8_t* weights;
  const int8_t* weight_excess;
  uint8_t* products;
  ptrdiff_t tile_bytes;
  int terms;
  Prefetcher prefetcher;
};

// With V::kFoldsTerms, most tiles take two terms in one multiplication, since
//   (a0 + w1) * (a1 + w0) = a0 * w0 + a1 * w1 + a0 * a1 + w0 * w1,
// and the last two, the excess, are known beforehand. The other tiles keep the multipliers busy.
template <class V>
constexpr bool is_folded(int tile) {
  return V::kFoldsTerms && tile % 3 != 1;
}

// Adds one term to each tile, or two with V::kFoldsTerms.
template <class V, int P, int N>
EIGHTFOLD_INLINE void add_shorts(typename V::Int (&sums)[P][N], const uint8_t* input,
                                 ptrdiff_t tile_bytes, const int8_t* weights) {
  using Int = typename V::Int;
  using Shorts = typename V::Shorts;
  constexpr int kSecond = V::kFoldsTerms;
  Int w0[N], w1[N];
  EIGHTFOLD_UNROLL
  for (int v = 0; v < N; ++v) {
    w0[v] = load<Int>(weights + v * sizeof(Int));
    w1[v] = load<Int>(weights + (kSecond * N + v) * sizeof(Int));
  }
  EIGHTFOLD_UNROLL
  for (int p = 0; p < P; ++p) {
    const Int a0 = splat<Int>(load<uint32_t>(input + p * tile_bytes));
    const Int a1 = splat<Int>(load<uint32_t>(input + p * tile_bytes + 4 * kSecond));
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) {
      sums[p][v] = is_folded<V>(p) ? V::dot_shorts(sums[p][v], (Int)((Shorts)a0 + (Shorts)w1[v]),
                                                   (Int)((Shorts)a1 + (Shorts)w0[v]))
                                   : V::dot_shorts(sums[p][v], a0, w0[v]);
    }
    if (!V::kFoldsTerms || is_folded<V>(p)) continue;
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) sums[p][v] = V::dot_shorts(sums[p][v], a1, w1[v]);
  }
}

template <class V, int P, int N>
__attribute__((noinline)) void multiply_transformed(WinogradRun& run, int begin, int end) {
  using Int = typename V::Int;
  constexpr int kTerms = V::kFoldsTerms ? 2 : 1, kWeightBytes = kTerms * N * sizeof(Int);
  const int8_t* upcoming = run.prefetcher.next;
  const ptrdiff_t upcoming_step = run.prefetcher.step, tile_bytes = run.tile_bytes;

  for (int first = begin; first < end; first += P) {
    uint8_t* const products = run.products + first * N * sizeof(Int);
    Int sums[P][N];
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        if (is_folded<V>(p)) {
          sums[p][v] = load<Int>(run.weight_excess + v * sizeof(Int)) -
                       uint32_t(run.input_excess[(first + p) * kWinogradPositions]);
        } else {
          sums[p][v] = Int{};
        }
      }
    }

    const int8_t* weights = run.weights;
    const uint8_t* input = run.input + first * tile_bytes;
    const uint8_t* const last = input + 4 * run.terms;
    do {
      EIGHTFOLD_UNROLL
      for (int line = 0; line < (kWeightBytes + 191) / 192; ++line) {  // a third of them
        __builtin_prefetch(upcoming + 64 * line, 0, 2);
      }
      upcoming += upcoming_step * kTerms;
      if constexpr (V::kAccumulates) {
        V::add_shorts(sums, input, tile_bytes, weights);
      } else {
        add_shorts<V>(sums, input, tile_bytes, weights);
      }
      weights += kWeightBytes;
    } while ((input += 4 * kTerms) != last);

    EIGHTFOLD_UNROLL
    for (int i = 0; i < P * N; ++i) store(products + i * sizeof(Int), sums[i / N][i % N]);
  }
  run.prefetcher.next = upcoming;
}

template <class V>
void winograd_product(const WinogradProduct& arguments) {
  const WinogradProduct in = arguments;
  with_count<V::kTileVectors>(in.vectors, [&](auto count) {
    constexpr int N = decltype(count)::value, kTermBytes = N * 4 * V::kLanes;
    constexpr int kFull = V::kFoldsTerms && N == 4 ? 4 : V::kTilePixels;
    const Tiling<kFull> tiling(in.tiles);
    const int8_t* weights = in.weights;
    for (int position = 0; position < kWinogradPositions; ++position) {
      WinogradRun run;
      run.input = in.transformed.data + position * in.transformed.position_bytes;
      run.input_excess = in.transformed.excess + position;
      run.weight_excess = weights;
      run.products = in.products + position * in.position_bytes;
      run.tile_bytes = in.transformed.tile_bytes;
      if constexpr (V::kFoldsTerms) weights += kTermBytes;
      run.terms = in.terms;
      run.weights = weights;
      weights += in.terms * kTermBytes;
      run.prefetcher = {weights, (kTermBytes + tiling.count - 1) / tiling.count};
      tiling.each([&](auto size, int begin, int end) {
        multiply_transformed<V, decltype(size)::value, N>(run, begin, end);
      });
    }
  });
}

}  // namespace
}  // namespace eightfold
