// The float kernels for AVX-512.
#include "../kernels/floats.h"

namespace eightfold {

extern const FloatKernels kFloats16 = make_float_kernels<64>();

}  // namespace eightfold
