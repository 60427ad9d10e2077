// From reset to main, with no C library. The symbols come from the linker script.

#include "semihosting.h"

extern uint32_t bss_start[], bss_end[];
int main(void);

void reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
  // The FPU and Helium are off after a reset. CPACR turns both on.
  *(volatile uint32_t*)0xE000ED88 |= UINT32_C(0xF) << 20;
  __asm__ volatile("dsb\n isb" ::: "memory");
#endif
  // Volatile, or a vectorised loop could use Helium before it is on.
  for (volatile uint32_t* word = bss_start; word < bss_end; ++word) *word = 0;
  host_exit(main());
}

static void fault(void) { host_exit(2); }

// Reset, NMI and HardFault. The linker puts the stack pointer ahead of them.
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault,
                                                                                   fault};
