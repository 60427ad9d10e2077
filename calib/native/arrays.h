// The arrays that Python hands over, and what the loops over them share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstring>
#include <stdexcept>

template <typename T, size_t Rank>
using Array = nanobind::ndarray<T, nanobind::ndim<Rank>, nanobind::c_contig, nanobind::device::cpu>;

using Maps = Array<const float, 3>;  // [batch, channel, position]
using WrittenMaps = Array<float, 3>;
using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

using Float4 = float __attribute__((vector_size(16)));

inline Float4 four_at(const float* place) {
  Float4 values;
  std::memcpy(&values, place, sizeof values);
  return values;
}

inline void require_shapes(bool they_match) {
  if (!they_match) throw std::invalid_argument("the arrays' shapes do not match");
}

// Separate partial sums let the compiler vectorise without reordering anything.
template <typename Term>
auto sum_of(size_t count, Term term) {
  constexpr size_t kLanes = 16;
  decltype(term(0)) sum{};
  size_t i = 0;
  if (count < kLanes) {
    for (; i < count; ++i) sum += term(i);
    return sum;
  }
  decltype(sum) lanes[kLanes] = {};
  for (; i + kLanes <= count; i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
  }
  for (; i < count; ++i) sum += term(i);
  for (size_t half = kLanes / 2; half; half /= 2) {
    for (size_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return sum + lanes[0];
}

void define_tails(nanobind::module_& module);
void define_patches(nanobind::module_& module);
void define_passes(nanobind::module_& module);
