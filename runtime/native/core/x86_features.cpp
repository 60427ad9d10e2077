#include "x86_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace eightfold {
namespace {

// Linux makes a process ask for the tile registers, since they enlarge its signal frames.
bool may_use_tiles() {
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

X86Features ask_cpu() {
  struct Leaf {
    unsigned eax, ebx, ecx, edx;
  };
  const auto leaf = [](unsigned number, unsigned part = 0) {
    Leaf found{};  // stays zero if the CPU has no such leaf
    __get_cpuid_count(number, part, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
  };
  const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6, kTileState = 3 << 17;
  constexpr unsigned kAvxVnni = 1 << 4, kTilesOfBytes = 3 << 24;
  const Leaf basic = leaf(1), extended = leaf(7);
  unsigned saved = 0;  // the registers that the system keeps for each thread
  if (has(basic.ecx, bit_OSXSAVE)) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");

  X86Features cpu{};
  cpu.avx2 =
      has(saved, kYmmState) && has(basic.ecx, bit_AVX | bit_FMA) && has(extended.ebx, bit_AVX2);
  cpu.avx_vnni = cpu.avx2 && extended.eax >= 1 && has(leaf(7, 1).eax, kAvxVnni);
  cpu.avx512 = cpu.avx2 && has(saved, kZmmState) &&
               has(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  cpu.avx512_vnni = cpu.avx512 && has(extended.ecx, bit_AVX512VNNI);
  cpu.avx512_vbmi = cpu.avx512 && has(extended.ecx, bit_AVX512VBMI);
  cpu.amx = cpu.avx512_vnni && cpu.avx512_vbmi && has(saved, kTileState) &&
            has(extended.edx, kTilesOfBytes) && may_use_tiles();
  cpu.is_amd = leaf(0).ebx == signature_AMD_ebx;
  return cpu;
}

}  // namespace

const X86Features& x86_features() {
  static const X86Features cpu = ask_cpu();  // which is slow in a virtual machine
  return cpu;
}

}  // namespace eightfold
#endif
