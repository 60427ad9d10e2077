// Runs the network once on input.bin, for c_instructions.py. Writes output.bin, and to counts.bin
// its instructions and its bytes of stack. Under qemu's -icount, SysTick counts instructions.

#include "net.h"
#include "semihosting.h"

#define SYSTICK ((volatile uint32_t*)0xE000E010)
enum { CONTROL, RELOAD, CURRENT };
enum { ENABLE = 1, CPU_CLOCK = 4, WRAPPED = 1 << 16, LONGEST = 0xFFFFFF };
enum { KNOWN_INSTRUCTIONS = 4000000, STACK_WORDS = 1024, PAINT = 0x5EEDC0DE };

static int8_t input[NET_INT8_INPUT_SIZE];
static int8_t output[NET_INT8_OUTPUT_SIZE];

static uint32_t ticks_since(uint32_t start) { return (start - SYSTICK[CURRENT]) & LONGEST; }

int main(void) {
  if (host_read(host_open("input.bin", HOST_READ), input, sizeof input) != sizeof input) return 1;
  volatile uint32_t* stack;
  __asm__ volatile("mov %0, sp" : "=r"(stack));
  for (int32_t i = 1; i <= STACK_WORDS; ++i) stack[-i] = PAINT;
  SYSTICK[RELOAD] = LONGEST;
  SYSTICK[CURRENT] = 0;
  SYSTICK[CONTROL] = ENABLE | CPU_CLOCK;

  uint32_t turns = KNOWN_INSTRUCTIONS / 2, start = SYSTICK[CURRENT];
  __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc");
  const uint32_t known_ticks = ticks_since(start);

  start = SYSTICK[CURRENT];
  net_run_int8(input, output);
  const uint64_t ticks = ticks_since(start);
  if (SYSTICK[CONTROL] & WRAPPED) return 1;

  int32_t words = STACK_WORDS;
  while (words && stack[-words] == PAINT) --words;
  const uint32_t counts[] = {(uint32_t)(ticks * KNOWN_INSTRUCTIONS / known_ticks),
                             4 * (uint32_t)words};
  host_write(host_open("counts.bin", HOST_WRITE), counts, sizeof counts);
  return host_write(host_open("output.bin", HOST_WRITE), output, sizeof output) != sizeof output;
}
