// Float tensors into codes and back, changing the layout in the same pass.
#pragma once

#include "epilogue.h"

namespace eightfold {
namespace {

// Pixels at a time, so that the strided side of a transposition stays in the first cache.
constexpr int kTransposedPixels = 64;

template <class V>
EIGHTFOLD_INLINE typename V::Float load_floats(const float* from, int available) {
  if (available >= V::kLanes) return load<typename V::Float>(from);
  float lanes[V::kLanes] = {};
  __builtin_memcpy(lanes, from, available * sizeof(float));
  return load<typename V::Float>(lanes);
}

template <class V>
void quantize_interleaved(const QuantizePixels& in) {
  using Float = typename V::Float;
  const bool dense = in.pitch == in.channels;
  const int runs = dense ? 1 : in.pixels, length = in.pixels * in.channels / runs;
  const typename V::Clamp clamp({in.zero, 0, 255});
  const Float lowest = splat<Float>(-256.0f);
  for (int run = 0; run < runs; ++run) {
    for (int i = 0; i < length; i += V::kLanes) {
      const Float x = load_floats<V>(in.input + ptrdiff_t(run) * length + i, length - i);
      const Float real = x * load<Float>(in.multiplier + i) + load<Float>(in.addend + i);
      const Float steps[1] = {V::max(real / in.scale, lowest)};
      uint8_t* to = in.output + run * in.pitch + i;
      if (!dense || length - i >= V::kLanes) {
        V::store_codes(to, steps, clamp);
      } else {
        uint8_t codes[V::kLanes];
        V::store_codes(codes, steps, clamp);
        __builtin_memcpy(to, codes, length - i);
      }
    }
  }
}

// Puts a plane's codes below those that are in `words`.
template <class V, bool kDivides>
EIGHTFOLD_INLINE void push_plane(const QuantizePixels& in, int channel, int first, int pixels,
                                 uint32_t* words) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  const Float low = splat<Float>(float(-in.zero)), high = splat<Float>(float(255 - in.zero));
  const float multiplier = in.multiplier[channel], addend = in.addend[channel];
  const float* from = in.input + channel * in.plane + first;
  const Int to_code = uint32_t(in.zero) - (Int)splat<Float>(kRounder);
  const auto push = [&](int i, Float x) __attribute__((always_inline)) {
    Float steps = x * multiplier + addend;
    if constexpr (kDivides) steps /= in.scale;
    const Int rounded = (Int)(V::min(V::max(steps, low), high) + kRounder);
    store(words + i, load<Int>(words + i) << 8 | (rounded + to_code));
  };
  int i = 0;
  for (; i + V::kLanes <= pixels; i += V::kLanes) push(i, load<Float>(from + i));
  if (i < pixels) push(i, load_floats<V>(from + i, pixels - i));
}

// Four planes at a time become one word for each pixel, lowest channel in the lowest byte.
template <class V>
void quantize_planes(const QuantizePixels& in) {
  for (int first = 0; first < in.pixels; first += kTransposedPixels) {
    const int pixels = lesser(kTransposedPixels, in.pixels - first);
    for (int channel = 0; channel < in.channels; channel += 4) {
      const int planes = lesser(4, in.channels - channel);
      uint32_t words[kTransposedPixels] = {};
      for (int c = channel + planes - 1; c >= channel; --c) {
        in.scale == 1 ? push_plane<V, false>(in, c, first, pixels, words)
                      : push_plane<V, true>(in, c, first, pixels, words);
      }
      // In a dense image a word spills into the pixels after it, which are written next.
      const int whole = in.pitch >= 4 ? pixels : lesser(pixels, in.pixels - first - 3);
      uint8_t* to = in.output + first * in.pitch + channel;
      int i = 0;
#pragma GCC unroll 8
      for (; i < whole; ++i, to += in.pitch) store(to, words[i]);
      for (; i < pixels; ++i, to += in.pitch) __builtin_memcpy(to, words + i, planes);
    }
  }
}

template <class V>
void quantize(const QuantizePixels& arguments) {
  const QuantizePixels in = arguments;
  in.plane ? quantize_planes<V>(in) : quantize_interleaved<V>(in);
}

template <class V>
void dequantize(const DequantizePixels& arguments) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  const DequantizePixels in = arguments;
  const Float low = splat<Float>(in.low), high = splat<Float>(in.high);
  const auto write = [&](float* to, int count, Int x, auto scale, auto addend) {
    const Float real =
        V::min(V::max(to_float<V>(x - uint32_t(in.zero)) * scale + addend, low), high);
    if (count >= V::kLanes) return store(to, real);
    __builtin_memcpy(to, &real, count * sizeof(float));
  };

  if (in.plane == 1) {  // one pixel, so there is nothing to transpose
    for (int c = 0; c < in.channels; c += V::kLanes) {
      write(in.output + c, in.channels - c,
            in.is_sums ? load<Int>(in.input + 4 * c) : V::widen(in.input + c),
            load<Float>(in.scale + c), load<Float>(in.addend + c));
    }
    return;
  }
  const int per_word = in.is_sums ? 1 : 4;
  const uint32_t mask = in.is_sums ? ~0u : 255;
  uint32_t words[kTransposedPixels] = {};
  for (int first = 0; first < in.pixels; first += kTransposedPixels) {
    const int pixels = lesser(kTransposedPixels, in.pixels - first);
    const uint8_t* from = in.input + first * in.pitch;
    for (int channel = 0; channel < in.channels; channel += per_word, from += 4) {
      if (in.pitch == 4 && pixels == kTransposedPixels) {
        __builtin_memcpy(words, from, sizeof words);
      } else {
        for (int i = 0; i < pixels; ++i) words[i] = load<uint32_t>(from + i * in.pitch);
      }
      for (int c = channel; c < lesser(channel + per_word, in.channels); ++c) {
        for (int i = 0; i < pixels; i += V::kLanes) {
          write(in.output + c * in.plane + first + i, pixels - i,
                load<Int>(words + i) >> 8 * (c - channel) & mask, in.scale[c], in.addend[c]);
        }
      }
    }
  }
}

}  // namespace
}  // namespace eightfold
