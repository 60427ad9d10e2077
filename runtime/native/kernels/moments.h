// From the moments of some codes to the map that gives them a variance of 1.
#pragma once

#include "operands.h"

namespace eightfold {
namespace {

struct Standardiser {
  float centre, inverse;
};

// The moments are about the input's zero, and `share` is one over the number of codes.
inline Standardiser standardiser(const Normalisation& in, int64_t sum, int64_t squares,
                                 double share) {
  const double mean = in.centres ? double(sum) * share : 0;
  const double variance = double(squares) * share - mean * mean;
  const float spread = __builtin_sqrtf(float(variance > 0 ? variance : 0) + in.epsilon);
  return {float(mean + in.input.zero), 1 / spread};
}

}  // namespace
}  // namespace eightfold
