// What Intel's matrix unit does in place of the AVX-512 VNNI kernels.
#include "amx.h"

#include "../kernels/epilogue.h"
#include "avx512vnni.h"

namespace eightfold {
namespace {

using V = Avx512Vnni;
constexpr ptrdiff_t kVectorBytes = sizeof(V::Int);

// The sums of two tiles of pixels. The vector unit writes them out a few at a time, while the
// matrix unit works on the next two.
template <int N, Epilogue kKind>
struct Backlog {
  EIGHTFOLD_INLINE void write(const Writer<V, N>& writer, int count) {
    constexpr int kJoined = kKind == Epilogue::kCodes ? 4 / N : 1;
    constexpr uint32_t kRun = (1 << kJoined) - 1;
    for (; count > 0 && rows != 0; --count) {
      const int row = __builtin_ctz(rows);
      if (kJoined > 1 && writer.pitch == N * V::kLanes && (rows >> row & kRun) == kRun) {
        writer.template write_run<kJoined>(place, sums + row);
        place += kJoined, rows ^= kRun << row;
      } else {
        writer.write(Kind<kKind>(), place++, sums[row]);
        rows &= rows - 1;
      }
    }
  }

  const V::Int (*sums)[N] = nullptr;
  uint32_t rows = 0;
  int place = 0;
};

// One or two tiles of pixels times one or two vectors of a panel. Calls `meanwhile` on each turn.
template <int N, int kFirst, class Meanwhile>
EIGHTFOLD_INLINE void multiply_block(const uint8_t* upper, const uint8_t* lower, ptrdiff_t step,
                                     const Panel& panel, int run, V::Int (*sums)[N],
                                     Meanwhile meanwhile) {
  constexpr bool kIsWide = kFirst + 1 < N;
  constexpr ptrdiff_t kTermBytes = N * kVectorBytes;
  const int32_t* bias = panel.bias + kFirst * V::kLanes;
  load_tile<0>(bias, 0);
  if (kIsWide) load_tile<1>(bias + V::kLanes, 0);
  if (lower) load_tile<2>(bias, 0);
  if (lower && kIsWide) load_tile<3>(bias + V::kLanes, 0);
  const int8_t* weights = panel.weights + kFirst * kVectorBytes;
  for (int term = 0; term < panel.terms; term += run, weights += run * kTermBytes) {
    const ptrdiff_t at = panel.offsets[term];
    load_tile<4>(upper + at, step);
    load_tile<6>(weights, kTermBytes);
    multiply_tile<0, 4, 6>();
    if (kIsWide) load_tile<7>(weights + kVectorBytes, kTermBytes), multiply_tile<1, 4, 7>();
    if (lower) {
      load_tile<5>(lower + at, step);
      multiply_tile<2, 5, 6>();
      if (kIsWide) multiply_tile<3, 5, 7>();
    }
    meanwhile();
  }
  store_tile<0>(sums[0] + kFirst, kTermBytes);
  if (kIsWide) store_tile<1>(sums[0] + kFirst + 1, kTermBytes);
  if (lower) store_tile<2>(sums[kTileRows] + kFirst, kTermBytes);
  if (lower && kIsWide) store_tile<3>(sums[kTileRows] + kFirst + 1, kTermBytes);
}

template <int N, Epilogue kKind>
__attribute__((noinline)) void multiply_panel(const TileProduct& arguments, const Panel& given,
                                              const Output& output) {
  constexpr int kPair = 2 * kTileRows;
  const TileProduct in = arguments;
  const Panel panel = given;
  Output known = output;
  known.epilogue = kKind;
  const Writer<V, N> writer(known);
  const int turns = (N + 1) / 2 * (panel.terms / in.run);
  const int written = kPair / (kKind == Epilogue::kCodes ? 4 / N : 1);
  const int writes = (written + turns - 1) / turns;
  // The next panel's weights follow these, and are fetched on the way.
  const int8_t* upcoming = panel.weights + panel.terms * N * kVectorBytes;
  const int8_t* const fetched = upcoming + in.is_cold * (upcoming - panel.weights);
  const int fetches = panel.terms * N / (turns * ((in.pixels + kPair - 1) / kPair)) + 1;

  V::Int sums[2][kPair][N];
  Backlog<N, kKind> backlog;
  const auto meanwhile = [&]() __attribute__((always_inline)) {
    for (int i = 0; i < fetches && upcoming < fetched; ++i, upcoming += kVectorBytes) {
      __builtin_prefetch(upcoming, 0, 2);
    }
    backlog.write(writer, writes);
  };
  const PixelTile* tile = in.tiles;
  for (int left = in.pixels, side = 0; left > 0; tile += 2, side ^= 1) {
    const bool has_lower = left > __builtin_popcount(tile[0].rows);
    uint32_t rows = tile[0].rows | (has_lower ? tile[1].rows << kTileRows : 0);
    for (left -= __builtin_popcount(rows); left < 0; ++left)
      rows ^= 1u << (31 - __builtin_clz(rows));
    const uint8_t* upper = in.input + tile[0].start;
    const uint8_t* lower = has_lower ? in.input + tile[1].start : nullptr;
    multiply_block<N, 0>(upper, lower, in.step, panel, in.run, sums[side], meanwhile);
    if constexpr (N > 2) {
      multiply_block<N, 2>(upper, lower, in.step, panel, in.run, sums[side], meanwhile);
    }
    backlog.write(writer, kPair);
    backlog.sums = sums[side], backlog.rows = rows;
  }
  backlog.write(writer, kPair);
}

void convolve_tiles(const TileProduct& in) {
  const TileShapes shapes(in.run);
  Output output = in.output;
  for (const Panel* panel = in.panels; panel < in.panels + in.panel_count; ++panel) {
    with_count<V::kTileVectors>(panel->vectors, [&](auto vectors) {
      with_kind(output.epilogue, [&](auto kind) {
        multiply_panel<decltype(vectors)::value, decltype(kind)::value>(in, *panel, output);
      });
    });
    const int channels = panel->vectors * V::kLanes;
    output.data += channels * (output.epilogue == Epilogue::kSums ? 4 : 1);
    output.multiplier += channels;
    if (output.other) output.other += channels;
  }
}

}  // namespace

Kernels with_amx(Kernels kernels) {
  kernels.convolve_tiles = convolve_tiles;
  kernels.winograd_product = nullptr;
  return kernels;
}

}  // namespace eightfold
