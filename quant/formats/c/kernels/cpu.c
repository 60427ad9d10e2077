// C leaves this to the compiler. The build fails here if it shifts negative numbers another way.
typedef char ShiftsKeepTheSign[(-3 >> 1) == -2 ? 1 : -1];

// Which kernels the compiler's target can run. All of them give the same bytes.
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP 1  // Cortex-M4, M7, M33 and later: two 16-bit products at once
#if defined(__ARM_FEATURE_MVE)
#define HAS_HELIUM 1  // Cortex-M55 and M85: vectors of 16 bytes
#include <arm_mve.h>
// Repeats `body`, which may use q0 and q1, for each 16 of `count` bytes. Lanes past the last byte
// are masked, so it touches nothing beyond. Few compilers make such a loop from intrinsics.
#define FOR_BYTES(body) "dlstp.8 lr, %[count]\n1:\n" body "letp lr, 1b"
#define LOOP_CLOBBERS "lr", "d0", "d1", "d2", "d3", "memory"
#endif
#endif

// An inner loop needs every register, so what is inlined is not left to the optimiser.
#ifdef __GNUC__
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define NEVER_INLINE static __attribute__((noinline, unused))
#else
#define ALWAYS_INLINE static inline
#define NEVER_INLINE static
#endif

#ifdef HAS_DSP
#define WORD_ALIGNED __attribute__((aligned(4)))

// Four codes at any address. The compiler reads them singly if its target demands alignment.
ALWAYS_INLINE int32_t load_word(const int8_t* address) {
  typedef struct __attribute__((packed, may_alias)) {
    int32_t word;
  } Unaligned;
  return ((const Unaligned*)address)->word;
}
#else
#define WORD_ALIGNED
#endif
