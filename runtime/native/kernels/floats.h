// The float kernels, as templates over the size of a vector.
#pragma once

#include "float_kernels.h"
#include "vectors.h"

namespace eightfold {
namespace {

// Unlike `lesser` and `greater`, these keep a NaN on either side.
template <class T>
EIGHTFOLD_INLINE T lower_or_nan(T a, T b) {
  return ((a < b) | (a != a)) ? a : b;
}

template <class T>
EIGHTFOLD_INLINE T higher_or_nan(T a, T b) {
  return ((a > b) | (a != a)) ? a : b;
}

template <int Size>
struct Floats {
  using F = typename Vectors<Size>::Float;
  using Bits = typename Vectors<Size>::Int;
  static constexpr int kLanes = Vectors<Size>::kLanes;
  static constexpr uint32_t kSign = 1u << 31;

  static EIGHTFOLD_INLINE F add(F a, F b) { return a + b; }
  static EIGHTFOLD_INLINE F subtract(F a, F b) { return a - b; }
  static EIGHTFOLD_INLINE F multiply(F a, F b) { return a * b; }
  static EIGHTFOLD_INLINE F divide(F a, F b) { return a / b; }
  static EIGHTFOLD_INLINE F min(F a, F b) { return lower_or_nan(a, b); }
  static EIGHTFOLD_INLINE F max(F a, F b) { return higher_or_nan(a, b); }
  static EIGHTFOLD_INLINE F less(F a, F b) { return (F)((a < b) & 1); }
  static EIGHTFOLD_INLINE F equal(F a, F b) { return (F)((a == b) & 1); }
  static EIGHTFOLD_INLINE F bit_and(F a, F b) { return (F)((Bits)a & (Bits)b); }
  static EIGHTFOLD_INLINE F bit_or(F a, F b) { return (F)((Bits)a | (Bits)b); }
  static EIGHTFOLD_INLINE F bit_xor(F a, F b) { return (F)((Bits)a ^ (Bits)b); }
  static EIGHTFOLD_INLINE F choose(F which, F a, F b) { return (Bits)which != 0 ? a : b; }
  static EIGHTFOLD_INLINE F blend(F a, F b, F weight) { return a + (b - a) * weight; }
  static EIGHTFOLD_INLINE F from_whole(F a) { return to_float<Vectors<Size>>((Bits)a); }
  static EIGHTFOLD_INLINE F magnitude(F a) { return (F)((Bits)a & ~kSign); }
  static EIGHTFOLD_INLINE F signed_as(F size, F a) { return (F)((Bits)size | ((Bits)a & kSign)); }

  // Half to even. From 2^23 on, every float is whole.
  static EIGHTFOLD_INLINE F round(F x) {
    const F size = magnitude(x);
    return size < 0x1p23f ? signed_as((size + 0x1p23f) - 0x1p23f, x) : x;
  }

  static EIGHTFOLD_INLINE F floor(F x) {
    const F nearest = round(x);
    return nearest > x ? nearest - 1.0f : nearest;
  }

  // From the highest power's term.
  template <class... Terms>
  static EIGHTFOLD_INLINE F polynomial(F x, double first, Terms... others) {
    F sum = splat<F>(float(first));
    ((sum = sum * x + float(others)), ...);
    return sum;
  }

  // 2^n * exp(rest), with Taylor's series for |rest| <= log(2) / 2. Subnormal results become 0.
  static EIGHTFOLD_INLINE F exp(F x) {
    constexpr float kLowest = -87.3f, kToWhole = 0x1.8p23f;
    constexpr float kLog2 = 0x1.63p-1f, kRestOfLog2 = float(0.6931471805599453 - kLog2);
    const F inside = lesser(splat<F>(89.0f), greater(splat<F>(kLowest), x));
    const F shifted = inside * 1.44269504f + kToWhole, n = shifted - kToWhole;
    const F rest = (inside - n * kLog2) - n * kRestOfLog2;
    const F series =
        polynomial(rest, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1);
    // In two factors, since 2^128 is no float.
    const Bits exponents = (Bits)shifted - (Bits)splat<F>(kToWhole) + 2 * 127;
    const F result = series * (F)(exponents >> 1 << 23) * (F)((exponents + 1) >> 1 << 23);
    return x < kLowest ? F{} : result;
  }

  static EIGHTFOLD_INLINE F sigmoid(F x) { return 1.0f / (1.0f + exp(-x)); }

  // Near 0, both take Taylor's series, since their other forms would lose digits.
  static EIGHTFOLD_INLINE F tanh(F x) {
    const F size = magnitude(x), far = 1.0f - 2.0f / (exp(size + size) + 1.0f);
    const F near = x * polynomial(x * x, 62.0 / 2835, -17.0 / 315, 2.0 / 15, -1.0 / 3, 1);
    return size < 0.25f ? near : signed_as(far, x);
  }

  // Away from 0, by Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
  static EIGHTFOLD_INLINE F erf(F x) {
    const F size = magnitude(x), t = 1.0f / (1.0f + 0.3275911f * size);
    const F tail = t * exp(-x * x) *
                   polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592);
    const F series = polynomial(x * x, -1.0 / 1320, 1.0 / 216, -1.0 / 42, 0.1, -1.0 / 3, 1);
    return size < 0.5f ? 1.12837917f * x * series : signed_as(1.0f - tail, x);
  }

  static EIGHTFOLD_INLINE F sqrt(F x) {
    EIGHTFOLD_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
    return x;
  }

  template <int Arity, auto Function>
  static bool apply(const float* const* operands, float* output, int count) {
    const float *a = operands[0], *b = operands[Arity / 2], *c = operands[Arity - 1];
    for (int i = 0; i < count; i += kLanes) {
      if constexpr (Arity == 1) store(output + i, Function(load<F>(a + i)));
      if constexpr (Arity == 2) store(output + i, Function(load<F>(a + i), load<F>(b + i)));
      if constexpr (Arity == 3) {
        store(output + i, Function(load<F>(a + i), load<F>(b + i), load<F>(c + i)));
      }
    }
    return true;
  }

  template <int Arity, auto Function>
  static constexpr FloatFunction named(const char* name) {
    return {name, Arity, apply<Arity, Function>};
  }

  template <int Rows>
  static EIGHTFOLD_INLINE void multiply_tile(const PanelProduct& in, int column) {
    F sums[Rows][kTileVectors];
    const auto each = [&](auto body) {
      EIGHTFOLD_UNROLL
      for (int row = 0; row < Rows; ++row) {
        EIGHTFOLD_UNROLL
        for (int v = 0; v < kTileVectors; ++v) body(sums[row][v], row, column + v * kLanes);
      }
    };
    each([&](F& sum, int row, int at) { sum = load<F>(in.sums + row * kPanelColumns + at); });
    for (int k = 0; k < in.depth; ++k) {
      const float* right = in.panel + k * kPanelColumns;
      each([&](F& sum, int row, int at) { sum += in.left[row][k] * load<F>(right + at); });
    }
    each([&](F& sum, int row, int at) { store(in.sums + row * kPanelColumns + at, sum); });
  }

  static void multiply_panel(const PanelProduct& arguments) {
    const PanelProduct in = arguments;
    for (int column = 0; column < in.columns; column += kTileVectors * kLanes) {
      with_count<kPanelRows>(in.rows, [&](auto rows) { multiply_tile<rows.value>(in, column); });
    }
  }

  static constexpr int kTileVectors = Size == 64 ? 4 : 2;
};

template <class V>
constexpr FloatFunction kFunctions[] = {
    V::template named<2, V::add>("add"),
    V::template named<2, V::subtract>("subtract"),
    V::template named<2, V::multiply>("multiply"),
    V::template named<2, V::divide>("divide"),
    V::template named<2, V::min>("min"),
    V::template named<2, V::max>("max"),
    V::template named<2, V::less>("less"),
    V::template named<2, V::equal>("equal"),
    V::template named<2, V::bit_and>("and"),
    V::template named<2, V::bit_or>("or"),
    V::template named<2, V::bit_xor>("xor"),
    V::template named<3, V::choose>("choose"),
    V::template named<3, V::blend>("blend"),
    V::template named<1, V::from_whole>("from_whole"),
    V::template named<1, V::round>("round"),
    V::template named<1, V::floor>("floor"),
    V::template named<1, V::exp>("exp"),
    V::template named<1, V::sigmoid>("sigmoid"),
    V::template named<1, V::tanh>("tanh"),
    V::template named<1, V::erf>("erf"),
    V::template named<1, V::sqrt>("sqrt"),
};

template <int Size>
constexpr FloatKernels make_float_kernels() {
  using V = Floats<Size>;
  return {kFunctions<V>, sizeof kFunctions<V> / sizeof(FloatFunction), V::multiply_panel};
}

}  // namespace
}  // namespace eightfold
