// The base of every instruction set's traits. Plain arithmetic uses the vector operators of gcc and
// clang; isa/portable.cpp shows, and defines, the few operations that traits must add.
//
// Everything under kernels/ has internal linkage and calls no inline library function, so that the
// linker cannot hand one instruction set's code to another.
#pragma once

#include "kernels.h"

#ifdef EIGHTFOLD_FOR_FUZZING  // with a check at every step, unrolled kernels take minutes to build
#define EIGHTFOLD_INLINE inline
#define EIGHTFOLD_UNROLL
#else
#define EIGHTFOLD_INLINE inline __attribute__((always_inline))
#define EIGHTFOLD_UNROLL _Pragma("GCC unroll 32")
#endif

namespace eightfold {
namespace {

template <class T>
EIGHTFOLD_INLINE T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
EIGHTFOLD_INLINE void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Subtracting zero, unlike adding it, keeps every float as it is, so it compiles to nothing.
template <class T, class Scalar>
EIGHTFOLD_INLINE T splat(Scalar value) {
  return value - T{};
}

template <class T>
EIGHTFOLD_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
EIGHTFOLD_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

template <int N>
struct Count {
  static constexpr int value = N;
};

// Calls body(Count<n>()), for 1 <= n <= Most.
template <int Most, class Body>
EIGHTFOLD_INLINE void with_count(int n, Body body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_count<Most - 1>(n, body);
  }
  body(Count<Most>());
}

template <int Size>
struct Vectors {
  static constexpr int kLanes = Size / 4;
  static constexpr int kLargestSlide = 0;      // if not 0, traits bring Part, unpack and pack
  static constexpr bool kAccumulates = false;  // if true, traits bring the loop over terms
  static constexpr bool kFoldsTerms = false;   // see winograd_product.h
  typedef uint32_t Int __attribute__((vector_size(Size)));  // unsigned, so that it wraps
  typedef int32_t Signed __attribute__((vector_size(Size)));
  typedef int16_t Shorts __attribute__((vector_size(Size)));
  typedef uint16_t HalfShorts __attribute__((vector_size(Size / 2)));
  typedef uint8_t Bytes __attribute__((vector_size(Size)));
  typedef float Float __attribute__((vector_size(Size)));

  // Traits may hide a value's origin here. gcc otherwise reorders a tile's work around its loop,
  // and runs out of registers.
  static EIGHTFOLD_INLINE Int settle(Int value) { return value; }
};

using Granule = Vectors<kChannelGranule>::Bytes;

template <class V>
EIGHTFOLD_INLINE typename V::Float to_float(typename V::Int sums) {
  return __builtin_convertvector((typename V::Signed)sums, typename V::Float);
}

// All ones in the first `count` lanes.
template <class V>
EIGHTFOLD_INLINE typename V::Signed first_lanes(int count) {
  static constexpr int32_t kLanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<typename V::Signed>(kLanes) < count;
}

template <class T, int Size>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Size)));
};

// Combines a vector's lanes of type T, in an order that differs between instruction sets.
template <class T, class Vector, class Combine>
EIGHTFOLD_INLINE T across_lanes(Vector lanes, Combine combine) {
  if constexpr (sizeof lanes == 16) {
    return combine(combine(T(lanes[0]), T(lanes[1])), combine(T(lanes[2]), T(lanes[3])));
  } else {
    typename VectorOf<T, sizeof lanes / 2>::Type halves[2];
    __builtin_memcpy(halves, &lanes, sizeof lanes);
    return across_lanes<T>(combine(halves[0], halves[1]), combine);
  }
}

template <class Vector>
EIGHTFOLD_INLINE uint32_t lane_sum(Vector lanes) {
  return across_lanes<uint32_t>(lanes, [](auto a, auto b) { return a + b; });
}

// Calls body(Count<n>(), channel) on runs of n vectors that cover the channels.
template <class V, class Body>
EIGHTFOLD_INLINE void for_channels(int channels, Body body) {
  constexpr int kWidest = V::kTileVectors * V::kLanes;
  for (int channel = 0; channel < channels; channel += kWidest) {
    const int vectors = (channels - channel + V::kLanes - 1) / V::kLanes;
    with_count<V::kTileVectors>(vectors, [&](auto count) { body(count, channel); });
  }
}

}  // namespace
}  // namespace eightfold
