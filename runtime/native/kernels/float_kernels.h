// The float kernels of one vector width. They fuse no multiply and add, and no sum's order depends
// on the width, so every CPU gives the same bits.
#pragma once

namespace eightfold {

constexpr int kFloatGranule = 16, kPanelColumns = 64, kPanelRows = 4;

// output[i] = f(operands[0][i], ...). Returns false if a whole number is out of range.
// May read and write up to the next multiple of kFloatGranule.
struct FloatFunction {
  const char* name;
  int arity;
  bool (*apply)(const float* const* operands, float* output, int count);
};

// sums[row][column] += left[row][k] * panel[k][column], for each k in turn. The rows of `sums` and
// of `panel` have kPanelColumns floats, any of which may be read and written.
struct PanelProduct {
  const float* left[kPanelRows];
  const float* panel;
  float* sums;
  int rows, depth, columns;
};

struct FloatKernels {
  const FloatFunction* functions;
  int function_count;
  void (*multiply)(const PanelProduct&);
};

}  // namespace eightfold
