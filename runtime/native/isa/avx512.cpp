#include "avx512.h"

#include "../kernels/table.h"

namespace eightfold {

extern const Kernels kAvx512Kernels = make_kernels<Avx512>();

}  // namespace eightfold
