// The float kernels for AVX2.
#include "../kernels/floats.h"

namespace eightfold {

extern const FloatKernels kFloats8 = make_float_kernels<32>();

}  // namespace eightfold
