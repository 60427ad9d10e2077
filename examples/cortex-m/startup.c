// From reset to main, with no C library. The symbols come from mps2.ld.

#include "semihosting.h"

extern uint32_t bss_start[], bss_end[];
int main(void);

void reset(void) {
  for (uint32_t* word = bss_start; word < bss_end; ++word) *word = 0;
  host_exit(main());
}

static void fault(void) { host_exit(2); }

// Reset, NMI and HardFault. The linker puts the stack pointer ahead of them.
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault,
                                                                                   fault};
