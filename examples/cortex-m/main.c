// Runs the network on each sample in input.bin, and writes the results to output.bin.
// On a real board, a camera's driver would fill `input`.

#include "net.h"
#include "semihosting.h"

static int8_t input[NET_INT8_INPUT_SIZE];
static int8_t output[NET_INT8_OUTPUT_SIZE];

int main(void) {
  const int32_t samples = host_open("input.bin", HOST_READ);
  const int32_t results = host_open("output.bin", HOST_WRITE);
  if (samples < 0 || results < 0) return 1;
  for (;;) {
    const int32_t count = host_read(samples, input, sizeof input);
    if (count != sizeof input) return count != 0;
    net_run_int8(input, output);
    if (host_write(results, output, sizeof output) != sizeof output) return 1;
  }
}
