// Cortex-M4, M7, M33 and later multiply two 16-bit halves of a word at once.
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP 1
#define DSP2(instruction, result, a) __asm__(instruction : "=r"(result) : "r"(a))
#define DSP3(instruction, result, a, b) __asm__(instruction : "=r"(result) : "r"(a), "r"(b))
// sum += the products of halves of a and b that the instruction names.
#define DSP_SUM(name, sum, a, b) __asm__(name " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b))

static inline int32_t load_word(const void* address) {
  int32_t word;
  __builtin_memcpy(&word, address, sizeof word);
  return word;
}
#endif
