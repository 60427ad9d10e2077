// 256-bit VNNI. Built with -mavx512vnni and -mavx512vl, this source gives the same instructions in
// their other encoding, which is how a CPU without AVX-VNNI can test it.
#include "../kernels/table.h"
#include "avx2.h"

#ifdef __AVX512VNNI__
#define EIGHTFOLD_ENCODING ""
#else
#define EIGHTFOLD_ENCODING "%{vex%} "
#endif

namespace eightfold {
namespace {

struct AvxVnni : Avx2 {
  static constexpr int kTilePixels = 6;
  static constexpr bool kNeedsPairRule = false;

  // Given the intrinsics, gcc copies every accumulator on every turn of the loop.
  static EIGHTFOLD_INLINE Int dot(Int sums, Int codes, Int weights) {
    asm(EIGHTFOLD_ENCODING "vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(weights));
    return sums;
  }

  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    asm(EIGHTFOLD_ENCODING "vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
  }
};

}  // namespace

extern const Kernels kAvxVnniKernels = make_kernels<AvxVnni>();

}  // namespace eightfold
