// The register tile behind every convolution: P pixels by N vectors of output channels.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

enum class Term { kSharedBytes, kOwnBytes };

struct Prefetcher {
  const int8_t* next;
  ptrdiff_t step;
};

template <class V, Term kTerm, int P, int N>
EIGHTFOLD_INLINE void accumulate(typename V::Int (&sums)[P][N], const uint8_t* const (&pixel)[P],
                                 const Panel& panel, Prefetcher& ahead) {
  using Int = typename V::Int;
  const int8_t* weights = panel.weights;
  const int32_t* offset = panel.offsets;
  const int32_t* const last = offset + panel.terms;
  if constexpr (V::kNeedsPairRule && kTerm == Term::kSharedBytes) {
    for (const int32_t* const end = offset + 2 * panel.couples; offset != end; offset += 2) {
      const ptrdiff_t first = offset[0], second = offset[1];
      const Int* weight = reinterpret_cast<const Int*>(weights);
      weights += 2 * N * sizeof(Int);
      __builtin_prefetch(ahead.next, 0, 2);
      __builtin_prefetch(ahead.next + ahead.step, 0, 2);
      ahead.next += 2 * ahead.step;
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        const Int a = splat<Int>(load<uint32_t>(pixel[p] + first));
        const Int b = splat<Int>(load<uint32_t>(pixel[p] + second));
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v)
          sums[p][v] = V::dot_couple(sums[p][v], a, weight[v], b, weight[N + v]);
      }
    }
    if (offset == last) return;
  }
  do {
    const ptrdiff_t at = *offset;
    Int weight[N];
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) weight[v] = load<Int>(weights + v * sizeof(Int));
    weights += N * sizeof(Int);
    if constexpr (kTerm != Term::kOwnBytes) {
      __builtin_prefetch(ahead.next, 0, 2);
      ahead.next += ahead.step;
    }
    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      const Int shared = splat<Int>(load<uint32_t>(pixel[p] + at));
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) {
        if constexpr (kTerm == Term::kSharedBytes) {
          sums[p][v] = V::dot(sums[p][v], shared, weight[v]);
        } else {
          sums[p][v] = V::dot(sums[p][v], load<Int>(pixel[p] + at + v * sizeof(Int)), weight[v]);
        }
      }
    }
  } while (++offset != last);
}

template <class V, Term kTerm, int P, int N>
__attribute__((noinline)) void multiply_tiles(const Product& product,
                                              const Writer<V, N>& __restrict writer, int begin,
                                              int end, Prefetcher& prefetcher) {
  using Int = typename V::Int;
  const Panel& panel = product.panel;
  Prefetcher ahead = prefetcher;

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
      accumulate<V, kTerm>(sums, pixel, panel, ahead);
    }

    EIGHTFOLD_UNROLL
    for (int p = 0; p < P; ++p) {
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v) sums[p][v] = V::settle(sums[p][v]);
    }
    const int32_t* places = product.places + first;
    const auto write = [&](auto kind) __attribute__((always_inline)) {
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) writer.write(kind, places[p], sums[p]);
    };
    // The common epilogues work on the registers; the rest would not repay their compile time.
    constexpr bool kAddsInPlace = kTerm == Term::kSharedBytes && P > 2 && N > 1;
    constexpr bool kIsNarrow =
        kTerm == Term::kSharedBytes && V::kTileVectors == 4 && N <= 2 && P > 2;
    if (kIsNarrow && writer.epilogue == Epilogue::kCodes && writer.pitch == N * V::kLanes) {
      if constexpr (kIsNarrow) writer.template write_run<P>(places[0], sums);
    } else if (writer.epilogue == Epilogue::kCodes) {
      write(Kind<Epilogue::kCodes>());
    } else if (writer.epilogue == Epilogue::kSums) {
      write(Kind<Epilogue::kSums>());
    } else if (kAddsInPlace && writer.epilogue == Epilogue::kAddAsA) {
      if constexpr (kAddsInPlace) write(Kind<Epilogue::kAddAsA>());
    } else if (kAddsInPlace && writer.epilogue == Epilogue::kAddAsB) {
      if constexpr (kAddsInPlace) write(Kind<Epilogue::kAddAsB>());
    } else {
      Int spilled[P][N];
      EIGHTFOLD_UNROLL
      for (int p = 0; p < P; ++p) {
        EIGHTFOLD_UNROLL
        for (int v = 0; v < N; ++v) spilled[p][v] = sums[p][v];
      }
      finish<V, N>(writer, spilled, places, P);
    }
  }
  prefetcher = ahead;
}

// Cuts pixels into tiles. Nearly any number is a sum of full tiles and of tiles one pixel short,
// which are as efficient.
template <int kFull>
struct Tiling {
  EIGHTFOLD_INLINE explicit Tiling(int pixels) : count((pixels + kFull - 1) / kFull), end(pixels) {
    const int missing = count * kFull - pixels;
    full_end = missing <= count ? (count - missing) * kFull : 0;
    short_end = pixels - (pixels - full_end) % (kFull - 1);
    pair_end = pixels - (pixels - short_end) % 2;
  }

  // Calls body(Count<size>(), begin, end) on each run of tiles of one size.
  template <class Body>
  EIGHTFOLD_INLINE void each(Body body) const {
    if (full_end > 0) body(Count<kFull>(), 0, full_end);
    if (short_end > full_end) body(Count<kFull - 1>(), full_end, short_end);
    if (pair_end > short_end) body(Count<2>(), short_end, pair_end);
    if (end > pair_end) body(Count<1>(), pair_end, end);
  }

  int count, full_end, short_end, pair_end, end;
};

// Needs: panel.terms >= 1. Writes whole vectors of channels.
template <class V, Term kTerm>
void multiply(const Product& product) {
  const Tiling<V::kTilePixels> tiling(product.pixels);
  const int64_t turns = int64_t{tiling.count} * product.panel.terms;
  Prefetcher ahead{product.upcoming, ptrdiff_t(product.upcoming_bytes / turns)};
  with_count<V::kTileVectors>(product.panel.vectors, [&](auto vectors) {
    const Writer<V, decltype(vectors)::value> writer(product.output);
    tiling.each([&](auto size, int begin, int end) {
      multiply_tiles<V, kTerm, decltype(size)::value, decltype(vectors)::value>(product, writer,
                                                                                begin, end, ahead);
    });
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
