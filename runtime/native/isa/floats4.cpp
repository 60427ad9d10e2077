// The float kernels for any CPU.
#include "../kernels/floats.h"

namespace eightfold {

extern const FloatKernels kFloats4 = make_float_kernels<16>();

}  // namespace eightfold
