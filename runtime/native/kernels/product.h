// The register tile behind every convolution: P pixels by N vectors of output channels.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

enum class Term { kSharedBytes, kOwnBytes, kSharedShorts };

struct Prefetcher {
  const int8_t* next;
  ptrdiff_t step;
};

template <class V, Term kTerm, int P, int N>
__attribute__((noinline)) void multiply_tiles(const Product& product, int begin, int end,
                                              Prefetcher& prefetcher) {
  using Int = typename V::Int;
  const Panel& panel = product.panel;
  const Output& output = product.output;
  const int8_t* upcoming = prefetcher.next;
  const ptrdiff_t upcoming_step = prefetcher.step;

  for (int first = begin; first < end; first += P) {
    const uint8_t* pixel[P];
    Int sums[P][N];
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      pixel[p] = product.input + product.starts[first + p];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) sums[p][v] = load<Int>(panel.bias + v * V::kLanes);
    }

    if constexpr (V::kAccumulates) {
      V::template accumulate<kTerm>(sums, pixel, panel);
    } else {
      const int8_t* weights = panel.weights;
      const int32_t* offset = panel.offsets;
      const int32_t* const last = offset + panel.terms;
      do {
        const ptrdiff_t at = *offset;
        Int weight[N];
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) weight[v] = load<Int>(weights + v * sizeof(Int));
        weights += N * sizeof(Int);
        if constexpr (kTerm != Term::kOwnBytes) {
          __builtin_prefetch(upcoming, 0, 2);
          if constexpr (kTerm == Term::kSharedShorts) __builtin_prefetch(upcoming + 64, 0, 2);
          upcoming += upcoming_step;
        }
        EIGHTFOLD_UNROLL
        for (int p = 0; p < P; ++p) {
          const Int shared = splat<Int>(load<uint32_t>(pixel[p] + at));
          EIGHTFOLD_UNROLL
          for (int v = 0; v < N; ++v) {
            if constexpr (kTerm == Term::kSharedShorts) {
              sums[p][v] = V::dot_shorts(sums[p][v], shared, weight[v]);
            } else if constexpr (kTerm == Term::kSharedBytes) {
              sums[p][v] = V::dot(sums[p][v], shared, weight[v]);
            } else {
              sums[p][v] =
                  V::dot(sums[p][v], load<Int>(pixel[p] + at + v * sizeof(Int)), weight[v]);
            }
          }
        }
      } while (++offset != last);
    }

    const int32_t* places = product.places + first;
    if (kTerm == Term::kSharedShorts || output.epilogue == Epilogue::kSums) {
      uint8_t* const data = output.data;
      const ptrdiff_t pitch = output.pitch;
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        uint8_t* to = data + places[p] * pitch;
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) store(to + v * sizeof(Int), sums[p][v]);
      }
    } else if (output.epilogue == Epilogue::kCodes) {
      const CodeWriter<V, N> write(output);
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) write(places[p], sums[p]);
    } else {
      Int spilled[P][N];
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) spilled[p][v] = sums[p][v];
      }
      finish<V, N>(output, spilled, places, P);
    }
  }
  prefetcher.next = upcoming;
}

// Needs: panel.terms >= 1. Writes whole vectors of channels.
template <class V, Term kTerm>
void multiply(const Product& product) {
  constexpr int kFull = V::kTilePixels, kShort = kFull - 1;
  // Nearly any count is a sum of full tiles and tiles one pixel short, which are as efficient.
  const int pixels = product.pixels, tiles = (pixels + kFull - 1) / kFull;
  const int missing = tiles * kFull - pixels;
  const int full_end = missing <= tiles ? (tiles - missing) * kFull : 0;
  const int short_end = pixels - (pixels - full_end) % kShort;
  const int pair_end = pixels - (pixels - short_end) % 2;
  Prefetcher ahead{product.upcoming, product.upcoming_bytes / (tiles * product.panel.terms)};

  with_count<V::kTileVectors>(product.panel.vectors, [&](auto count) {
    constexpr int N = decltype(count)::value;
    if (full_end > 0) multiply_tiles<V, kTerm, kFull, N>(product, 0, full_end, ahead);
    if (short_end > full_end)
      multiply_tiles<V, kTerm, kShort, N>(product, full_end, short_end, ahead);
    if (pair_end > short_end) multiply_tiles<V, kTerm, 2, N>(product, short_end, pair_end, ahead);
    if (pixels > pair_end) multiply_tiles<V, kTerm, 1, N>(product, pair_end, pixels, ahead);
  });
}

template <class V>
void interleave(const Interleave& arguments) {
  const Interleave in = arguments;
  with_count<V::kTileVectors>(in.vectors, [&](auto count) {
    constexpr int N = decltype(count)::value;
    uint8_t* to = in.quads;
    for (int q = 0, x = -in.left; q < in.count; ++q, x += in.step, to += N * 4 * V::kLanes) {
      const uint8_t* pixel[4];
      EIGHTFOLD_UNROLL
      for (int j = 0; j < 4; ++j) {
        pixel[j] = unsigned(x + j) < unsigned(in.width) ? in.row + (x + j) * in.pitch : in.fill;
      }
      V::template interleave<N>(to, pixel);
    }
  });
}

}  // namespace
}  // namespace eightfold
