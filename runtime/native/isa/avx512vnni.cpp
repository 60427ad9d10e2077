#include "avx512vnni.h"

#include "../kernels/table.h"

namespace eightfold {

extern const Kernels kAvx512VnniKernels = make_kernels<Avx512Vnni>();

}  // namespace eightfold
