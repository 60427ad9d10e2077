// A libFuzzer target. Its input is an .e8 file, whose size and checksum are mended, so that the
// loader goes on to read it. It must be refused, or run without a fault.
#include <eightfold.h>

#include "damage.h"
#include "isa/registry.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace eightfold;
  static const std::vector<std::string> isas = available_isas();
  static const auto pool = std::make_shared<ThreadPool>(1);
  Bytes bytes(data, data + size);
  e8_close(e8_open_memory(bytes.data(), size, 1));
  reseal(bytes);
  e8_close(e8_open_memory(bytes.data(), size, 1));
  try {
    const ProgramFile file(bytes.data(), size);
    run_if_quick(*file.load(kernels_for(isas[size / 4 % isas.size()]), pool));
  } catch (const std::invalid_argument&) {
  }
  return 0;
}
