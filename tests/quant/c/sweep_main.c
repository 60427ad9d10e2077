// Runs a network with many parameters on input.bin, for sweep_boards.py, which writes calls.h.
// It appends the outputs to output.bin once for each of PASSES.

#include <stddef.h>

#include "calls.h"
#include "net.h"
#include "semihosting.h"

// The MPS3 board's DTCM. Any access just before or just after it faults.
#define FENCE_START ((char*)0x20000000)
#define FENCE_END ((char*)0x20080000)
#define RAM_START ((char*)0x21000000)

static int8_t input[INPUT_BYTES];
static int32_t output[OUTPUT_BYTES / 4];
static int32_t pass;
static char *origin, *moved;
static size_t moved_bytes;

static void* copy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((volatile char*)to)[i] = ((const char*)from)[i];
  return to;
}

// A layer's settings in RAM, so that its pointers can be changed.
void* writable(const void* settings, size_t bytes) {
  static int64_t layer[32];
  return copy(layer, settings, bytes);
}

// In passes 2n and 2n + 1, moves a call's nth array against one fence and then the other.
void* fence(int32_t n, const void* array, size_t bytes) {
  if (n != pass / 2) return (void*)array;
  origin = (char*)array, moved = pass % 2 ? FENCE_END - bytes : FENCE_START, moved_bytes = bytes;
  return copy(moved, array, bytes);
}

void unfence(void) {
  if (origin >= RAM_START) copy(origin, moved, moved_bytes);
  origin = NULL;
}

int main(void) {
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t*)0xE000ED14 |= 1 << 3;  // CCR.UNALIGN_TRP
#endif
  const int32_t results = host_open("output.bin", HOST_WRITE);
  if (host_read(host_open("input.bin", HOST_READ), input, sizeof input) != sizeof input) return 1;
  for (pass = 0; pass < PASSES; ++pass) {
    net_run_int8(ARGUMENTS);
    if (host_write(results, output, sizeof output) != sizeof output) return 1;
    for (size_t i = 0; i < OUTPUT_BYTES / 4; ++i) ((volatile int32_t*)output)[i] = 0;
  }
  return 0;
}
