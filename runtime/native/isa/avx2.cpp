#include "avx2.h"

#include "../kernels/table.h"

namespace eightfold {

extern const Kernels kAvx2Kernels = make_kernels<Avx2>();

}  // namespace eightfold
