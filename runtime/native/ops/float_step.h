// What the steps on float tensors share. Their output is dense, and they read through walks.
#pragma once

#include "../core/step.h"
#include "../kernels/float_kernels.h"

namespace eightfold {

// An order in which to read an input, which is how slices, transposes, broadcasts and sliding
// windows cost no step of their own. The field "walkN" of input N holds the place of the first
// element, and then a size and a stride for each axis, outermost first.
class Walk {
 public:
  // The step also reads up to `reach` elements after each, or before it if that is negative.
  Walk(const Setup& setup, size_t position, int64_t reach = 0);

  int64_t count() const { return count_; }
  bool is_uniform() const { return axes_.size() == 1 && axes_[0].stride == 0; }
  int64_t place(int64_t number) const;

  void copy(const float* input, int64_t first, int count, float* to) const;
  // The same, but if they lie side by side in `input`, that place is returned and not `spare`.
  const float* read(const float* input, int64_t first, int count, float* spare) const;

 private:
  static constexpr int kMostAxes = 32;
  struct Axis {
    int size, stride;
  };

  std::vector<Axis> axes_;  // innermost first
  int64_t start_, count_ = 1;
};

class FloatStep : public Step {
 protected:
  // Requires this many float inputs, and a float output.
  FloatStep(const Setup& setup, size_t inputs);

  static const float* input_of(const Task& task, size_t position) {
    return reinterpret_cast<const float*>(task.inputs[position].data);
  }
  static float* output_of(const Task& task) { return reinterpret_cast<float*>(task.output.data); }
  static float* scratch_of(const Task& task) { return reinterpret_cast<float*>(task.scratch); }

  static constexpr int kCostOfAnElement = 32;
  const int count_;  // of the output's elements
};

const FloatFunction& function_named(const Setup& setup, const std::string& name);

}  // namespace eightfold
