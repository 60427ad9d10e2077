// Turns a program's nodes into steps, fusing each residual addition into its convolution.
#pragma once

#include <functional>

#include "step.h"

namespace eightfold {

struct Layer {
  std::string name;
  std::unique_ptr<Step> step;
  std::vector<int> inputs;
  int output;
  bool adds_residual;  // input 1 is read only where the output is about to be written
};

// How many times each tensor is read, by a node or as an output.
std::vector<int> count_readers(const Program& program);

// Is told of each node whose fields will not be read again.
using AfterPacking = std::function<void(const Node&)>;

// Takes the "values" nodes out of the program. Returns where each tensor's lie, or null.
std::vector<const float*> take_values(Program& program, Constants& constants,
                                      const AfterPacking& after_packing);

// Also sets the pitch of every tensor.
std::vector<Layer> make_layers(Program& program, const Kernels& kernels, Constants& constants,
                               SharedWeights* shared, const AfterPacking& after_packing);

}  // namespace eightfold
