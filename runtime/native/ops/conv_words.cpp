// Turns filters into words of four input channels, side by side for neighbouring outputs. Most of
// the time that loading takes is spent here and in conv_panels.cpp, so both work on whole vectors.
#include "../kernels/vectors.h"
#include "conv.h"

namespace eightfold {
namespace {

using Words = Vectors<16>::Int;
using Shorts = Vectors<16>::Shorts;
using Bytes = Vectors<16>::Bytes;

// The elements of one half of `a` and of `b`, in turns.
template <int Half, class V, size_t... I>
V zip(V a, V b, std::index_sequence<I...>) {
  constexpr size_t kCount = sizeof...(I);
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, (Half * kCount / 2 + I / 2 + I % 2 * kCount)...);
#else
  return __builtin_shuffle(a, b, V{(Half * kCount / 2 + I / 2 + I % 2 * kCount)...});
#endif
}

template <int Half, class V>
V zip(V a, V b) {
  return zip<Half>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>());
}

// Writes word i of each row, one after another, at to + i * step.
EIGHTFOLD_INLINE void store_transposed(const Words (&rows)[4], int8_t* to, int64_t step) {
  const Words low[] = {zip<0>(rows[0], rows[2]), zip<0>(rows[1], rows[3])};
  const Words high[] = {zip<1>(rows[0], rows[2]), zip<1>(rows[1], rows[3])};
  store(to, zip<0>(low[0], low[1]));
  store(to + step, zip<1>(low[0], low[1]));
  store(to + 2 * step, zip<0>(high[0], high[1]));
  store(to + 3 * step, zip<1>(high[0], high[1]));
}

// Eight taps of four channels of four filters.
EIGHTFOLD_INLINE void copy_taps(const int8_t* from, int taps, int64_t filter_size, int8_t* to,
                                int64_t tap_step) {
  Words first[4], second[4];
  EIGHTFOLD_UNROLL
  for (int i = 0; i < 4; ++i, from += filter_size) {
    const auto channel = [&](int c) {
      return (Bytes)VectorOf<uint64_t, 16>::Type{load<uint64_t>(from + c * taps), 0};
    };
    const auto front = (Shorts)zip<0>(channel(0), channel(1));
    const auto back = (Shorts)zip<0>(channel(2), channel(3));
    first[i] = (Words)zip<0>(front, back), second[i] = (Words)zip<1>(front, back);
  }
  store_transposed(first, to, tap_step);
  store_transposed(second, to + 4 * tap_step, tap_step);
}

}  // namespace

void gather_words(const Filters& filters, int part, Range outputs, Range quads, int width,
                  int8_t* to) {
  const int taps = filters.window.taps(), depth = filters.depth;
  const int64_t size = filters.size, quad_step = 4 * width, tap_step = quads.size() * quad_step;
  const int8_t* const first_filter = filters.of(outputs.begin, part);
  const int whole_outputs = outputs.size() / 4 * 4;
  for (int quad = quads.begin, done; quad < quads.end; quad += done, to += done * quad_step) {
    const int8_t* from = first_filter + 4 * quad * taps;
    const int channels = std::min(4, depth - 4 * quad);
    const bool in_a_row = taps == 1 && quad + 4 <= std::min(quads.end, depth / 4);
    const int whole_taps = in_a_row ? 1 : channels == 4 ? taps / 8 * 8 : 0;
    done = in_a_row ? 4 : 1;
    for (int i = 0; i < whole_outputs; i += 4) {
      const int8_t* filter = from + i * size;
      if (in_a_row) {
        const auto row = [&](int n) { return load<Words>(filter + n * size); };
        store_transposed({row(0), row(1), row(2), row(3)}, to + 4 * i, quad_step);
      }
      for (int tap = 0; tap + 8 <= whole_taps; tap += 8) {
        copy_taps(filter + tap, taps, size, to + tap * tap_step + 4 * i, tap_step);
      }
    }
    for (int i = whole_taps == taps ? whole_outputs : 0; i < outputs.size(); ++i) {
      for (int tap = i < whole_outputs ? whole_taps : 0; tap < taps * done; ++tap) {
        const int8_t* weight = from + i * size + (in_a_row ? 4 * tap : tap);
        uint32_t word = 0;
        EIGHTFOLD_UNROLL
        for (int c = 0; c < 4; ++c)
          word |= c < channels ? uint32_t{uint8_t(weight[c * taps])} << 8 * c : 0;
        store(to + tap * (in_a_row ? quad_step : tap_step) + 4 * i, word);
      }
    }
  }
}

}  // namespace eightfold
