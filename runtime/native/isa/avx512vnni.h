// Traits for AVX-512 with VNNI.
#pragma once

#include "avx512.h"

namespace eightfold {
namespace {

struct Avx512Vnni : Avx512 {
  static constexpr bool kNeedsPairRule = false;

  // Given the intrinsics, gcc copies every accumulator on every turn of the loop.
  static EIGHTFOLD_INLINE Int dot(Int sums, Int codes, Int weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(weights));
    return sums;
  }

  static EIGHTFOLD_INLINE Int dot_shorts(Int sums, Int a, Int b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

}  // namespace
}  // namespace eightfold
