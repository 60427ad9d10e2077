#include "float_step.h"

namespace eightfold {

Walk::Walk(const Setup& setup, size_t position, int64_t reach) {
  constexpr int64_t kLongest = int64_t{1} << 40;
  const std::string key = "walk" + std::to_string(position);
  const int64_t size = setup.node.size(key.c_str()), elements = setup.inputs[position].elements();
  setup.require(size % 2 == 1 && size > 1 && size / 2 <= kMostAxes, "a walk of 1 to 32 axes");
  const int32_t* numbers = setup.node.integers(key.c_str(), size);
  int64_t lowest = start_ = numbers[0], highest = lowest;
  const auto extend = [&](int64_t by) {
    (by < 0 ? lowest : highest) += by;
    setup.require(lowest >= 0 && highest < elements, "a walk that stays within its input");
  };
  extend(reach);
  for (int64_t i = size - 2; i > 0; i -= 2) {
    const Axis axis{numbers[i], numbers[i + 1]};
    setup.require(axis.size > 0 && axis.size <= kLongest / count_, "a walk of a sensible length");
    extend(int64_t{axis.size - 1} * axis.stride);
    count_ *= axis.size;
    axes_.push_back(axis);
  }
}

int64_t Walk::place(int64_t number) const {
  int64_t at = start_;
  for (size_t i = 0; i + 1 < axes_.size(); ++i) {
    at += number % axes_[i].size * axes_[i].stride;
    number /= axes_[i].size;
  }
  return at + number * axes_.back().stride;
}

void Walk::copy(const float* input, int64_t first, int count, float* __restrict to) const {
  int index[kMostAxes];
  int64_t at = start_;
  for (size_t i = 0; i < axes_.size(); ++i) {
    index[i] = int(first % axes_[i].size);
    first /= axes_[i].size;
    at += int64_t{index[i]} * axes_[i].stride;
  }
  const Axis inner = axes_[0];
  for (int column = index[0];; column = 0) {
    const int run = std::min(count, inner.size - column);
    const float* from = input + at;
    if (inner.stride == 1 && run >= 8) {
      std::memcpy(to, from, run * sizeof(float));
    } else if (inner.stride == 0) {
      std::fill_n(to, run, *from);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < run; ++i) to[i] = from[i * inner.stride];
    }
    if ((count -= run) == 0) return;
    to += run;
    at -= int64_t{column} * inner.stride;
    for (int i = 1; at += axes_[i].stride, ++index[i] == axes_[i].size; ++i) {
      at -= int64_t{axes_[i].size} * axes_[i].stride;
      index[i] = 0;
    }
  }
}

const float* Walk::read(const float* input, int64_t first, int count, float* spare) const {
  const Axis inner = axes_[0];
  if (inner.stride == 1 && first % inner.size + count <= inner.size) return input + place(first);
  copy(input, first, count, spare);
  return spare;
}

FloatStep::FloatStep(const Setup& setup, size_t inputs) : count_(int(setup.output.elements())) {
  const auto is_float = [](const Tensor& t) { return t.type == Type::kFloat; };
  setup.require(setup.inputs.size() == inputs && inputs > 0 && is_float(setup.output) &&
                    std::all_of(setup.inputs.begin(), setup.inputs.end(), is_float),
                "other inputs or output");
  whole_batch = true;
  effort = int64_t{count_} * kCostOfAnElement;
}

}  // namespace eightfold
