// Kernels for 16-bit codes, which are held in int32. Most also read or write 8-bit ones.
#pragma once

#include "boundary.h"
#include "pool.h"
#include "resize.h"

namespace eightfold {
namespace {

template <class V>
struct WideClamp {
  using Float = typename V::Float;
  using Int = typename V::Int;

  EIGHTFOLD_INLINE explicit WideClamp(const Rounding& r)
      : low(splat<Float>(float(r.low - r.zero))),
        high(splat<Float>(float(r.high - r.zero))),
        zero(splat<Int>(uint32_t(r.zero))) {}

  // NaN gets the lowest code.
  EIGHTFOLD_INLINE Int operator()(Float steps) const {
    const Float whole = (V::min(V::max(steps, low), high) + kRounder) - kRounder;
    return (Int) __builtin_convertvector(whole, typename V::Signed) + zero;
  }

  Float low, high;
  Int zero;
};

// Rounds to codes of either width.
template <class V>
struct CodeWriter {
  EIGHTFOLD_INLINE CodeWriter(const Rounding& rounding, bool to_wide)
      : narrow(rounding), wide(rounding), is_wide(to_wide) {}

  template <int N>
  EIGHTFOLD_INLINE void write(uint8_t* pixel, int channel,
                              const typename V::Float (&steps)[N]) const {
    if (!is_wide) return V::store_codes(pixel + channel, steps, narrow);
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) store(pixel + 4 * (channel + v * V::kLanes), wide(steps[v]));
  }

  typename V::Clamp narrow;
  WideClamp<V> wide;
  bool is_wide;
};

template <class V, int N>
EIGHTFOLD_INLINE void load_codes(typename V::Int (&codes)[N], const uint8_t* pixel, int channel,
                                 bool is_wide) {
  if (is_wide) {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v)
      codes[v] = load<typename V::Int>(pixel + 4 * (channel + v * V::kLanes));
  } else {
    EIGHTFOLD_UNROLL
    for (int v = 0; v < N; ++v) codes[v] = V::widen(pixel + channel + v * V::kLanes);
  }
}

template <class V, Formula kFormula>
EIGHTFOLD_INLINE typename V::Float mixed(const Mixture& in, int c, typename V::Int a,
                                         typename V::Int b) {
  using Float = typename V::Float;
  const Float ratio = load<Float>(in.ratios + c), offset = load<Float>(in.offsets + c);
  if constexpr (kFormula == Formula::kBytes) {
    const auto low = b + load<typename V::Int>(in.carries + c);
    const auto high = a + (typename V::Int)((typename V::Signed)low >> 8);
    const Float sums = V::fma(to_float<V>(high), splat<Float>(256.0f), to_float<V>(low & 255));
    return V::fma(sums, ratio, offset);
  }
  const Float x = to_float<V>(a - uint32_t(in.a.zero)), y = to_float<V>(b - uint32_t(in.b.zero));
  const Float other = splat<Float>(in.other_ratio);
  if constexpr (kFormula == Formula::kSum) return V::fma(x, ratio, V::fma(y, other, offset));
  if constexpr (kFormula == Formula::kProduct) return x * y * ratio;
  if constexpr (kFormula == Formula::kSlopes) return x * (x < Float{} ? ratio : other);
  return V::fma(x, ratio, offset);
}

template <class V, Formula kFormula>
void mix(const Mixture& arguments) {
  const Mixture in = arguments;
  const CodeWriter<V> writer(in.rounding, in.is_wide);
  for (int i = 0; i < in.pixels; ++i) {
    for_channels<V>(in.channels, [&](auto count, int channel) __attribute__((always_inline)) {
      constexpr int N = decltype(count)::value;
      constexpr bool kOfSums = kFormula == Formula::kBytes;
      typename V::Int a[N], b[N] = {};
      load_codes<V>(a, in.a.data + i * in.a.pitch, channel, kOfSums || in.a.is_wide);
      if constexpr (kFormula >= Formula::kSum) {
        load_codes<V>(b, in.b.data + i * in.b.pitch, channel, kOfSums || in.b.is_wide);
      }
      typename V::Float steps[N];
      EIGHTFOLD_UNROLL
      for (int v = 0; v < N; ++v)
        steps[v] = mixed<V, kFormula>(in, channel + v * V::kLanes, a[v], b[v]);
      writer.write(in.output + i * in.output_pitch, channel, steps);
    });
  }
}

// Compilers vectorize this loop with each CPU's own narrowing, which has no portable spelling.
template <class V>
void split_bytes(const uint8_t* __restrict codes, ptrdiff_t count, uint8_t* __restrict high,
                 uint8_t* __restrict low) {
  for (ptrdiff_t i = 0; i < count; ++i) {
    const uint16_t code = uint16_t(load<uint32_t>(codes + 4 * i));
    high[i] = uint8_t(code >> 8), low[i] = uint8_t(code);
  }
}

template <class V>
void quantize_wide(const QuantizePixels& arguments) {
  using Float = typename V::Float;
  const QuantizePixels in = arguments;
  const WideClamp<V> clamp({in.zero, 0, kHighestWideCode});
  if (in.plane == 0) {
    const int runs = in.pitch == 4 * in.channels ? 1 : in.pixels;
    const int length = in.pixels * in.channels / runs;
    for (int run = 0; run < runs; ++run) {
      for (int i = 0; i < length; i += V::kLanes) {
        const Float x = load_floats<V>(in.input + ptrdiff_t(run) * length + i, length - i);
        const Float real = x * load<Float>(in.multiplier + i) + load<Float>(in.addend + i);
        const auto codes = clamp(real / in.scale);
        uint8_t* to = in.output + run * in.pitch + 4 * i;
        if (length - i >= V::kLanes) {
          store(to, codes);
        } else {
          __builtin_memcpy(to, &codes, 4 * (length - i));
        }
      }
    }
    return;
  }
  for (int first = 0; first < in.pixels; first += kTransposedPixels) {
    const int pixels = lesser(kTransposedPixels, in.pixels - first);
    for (int c = 0; c < in.channels; ++c) {
      uint32_t codes[kTransposedPixels];
      for (int i = 0; i < pixels; i += V::kLanes) {
        const Float x = load_floats<V>(in.input + c * in.plane + first + i, pixels - i);
        store(codes + i, clamp((x * in.multiplier[c] + in.addend[c]) / in.scale));
      }
      uint8_t* to = in.output + first * in.pitch + 4 * c;
      for (int i = 0; i < pixels; ++i, to += in.pitch) store(to, codes[i]);
    }
  }
}

template <class V>
void max_pool_wide(const PoolRow& arguments) {
  using Signed = typename V::Signed;
  const PoolRow row = arguments;
  for (int x = 0; x < row.output_width; ++x) {
    const Taps taps(row, x);
    for (int byte = 0; byte < 4 * row.channels; byte += sizeof(Signed)) {
      Signed most{};
      taps.each(row, byte, [&](const uint8_t* at) { most = greater(most, load<Signed>(at)); });
      store(row.output + x * row.output_pitch + byte, most);
    }
  }
}

template <class V>
void average_pool_wide(const PoolRow& arguments) {
  using Int = typename V::Int;
  const PoolRow row = arguments;
  const CodeWriter<V> writer(row.rounding, row.writes_wide);
  for (int x = 0; x < row.output_width; ++x) {
    const Taps taps(row, x);
    for (int c = 0; c < row.channels; c += V::kLanes) {
      Int sums = splat<Int>(0u - uint32_t(row.zero) * row.rows * taps.count);
      if (row.reads_wide) {
        taps.each(row, 4 * c, [&](const uint8_t* at) { sums += load<Int>(at); });
      } else {
        taps.each(row, c, [&](const uint8_t* at) { sums += V::widen(at); });
      }
      const typename V::Float steps[1] = {to_float<V>(sums) * row.multipliers[x]};
      writer.write(row.output + x * row.output_pitch, c, steps);
    }
  }
}

template <class V>
void blend_to_wide(const BlendRows& arguments, const Rounding& rounding, uint8_t* output) {
  const BlendRows rows = arguments;
  const WideClamp<V> clamp(rounding);
  for (int i = 0; i < rows.count; i += V::kLanes) store(output + 4 * i, clamp(blended<V>(rows, i)));
}

}  // namespace
}  // namespace eightfold
