// The one list of instruction sets. Each also needs an add_isa line in CMakeLists.txt.
#include "registry.h"

#include <stdexcept>

#include "../core/x86_features.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace eightfold {

extern const Kernels kPortableKernels, kAvx2Kernels, kAvxVnniKernels, kAvx512Kernels,
    kAvx512VnniKernels, kNeonKernels, kDotprodKernels, kI8mmKernels;
extern const FloatKernels kFloats4, kFloats8, kFloats16;
// Variants of AVX-512 VNNI, which only a CPU that has it may call.
Kernels with_amx(Kernels kernels);
Kernels for_zen(Kernels kernels);

namespace {

struct Isa {
  const char* name;
  const Kernels* kernels;
  bool available;
};

#if defined(__aarch64__) && defined(__linux__)
// HWCAP_ASIMDDP and HWCAP2_I8MM, which older systems' headers lack.
bool has_dotprod() { return getauxval(AT_HWCAP) >> 20 & 1; }
bool has_i8mm() { return getauxval(AT_HWCAP2) >> 13 & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
bool has_feature(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}
bool has_dotprod() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
bool has_i8mm() { return has_feature("hw.optional.arm.FEAT_I8MM"); }
#elif defined(__aarch64__)
bool has_dotprod() { return false; }
bool has_i8mm() { return false; }
#endif

std::vector<Isa> detect() {
  std::vector<Isa> isas;
#ifdef __x86_64__
  const X86Features& cpu = x86_features();
  static const Kernels amx = cpu.amx ? with_amx(kAvx512VnniKernels) : Kernels{};
  static const Kernels zen = cpu.avx512_vnni ? for_zen(kAvx512VnniKernels) : Kernels{};
  isas.push_back({"amx", &amx, cpu.amx});
  isas.push_back({"avx512zen", &zen, cpu.avx512_vnni && cpu.is_amd});
  isas.push_back({"avx512vnni", &kAvx512VnniKernels, cpu.avx512_vnni});
#ifdef EIGHTFOLD_AVXVNNI_AS_EVEX
  isas.push_back({"avxvnni", &kAvxVnniKernels, cpu.avx512_vnni});
#else
  isas.push_back({"avxvnni", &kAvxVnniKernels, cpu.avx_vnni});
#endif
  isas.push_back({"avx512", &kAvx512Kernels, cpu.avx512});
  isas.push_back({"avx2", &kAvx2Kernels, cpu.avx2});
#elif defined(__aarch64__)
  isas.push_back({"i8mm", &kI8mmKernels, has_dotprod() && has_i8mm()});
  isas.push_back({"dotprod", &kDotprodKernels, has_dotprod()});
  isas.push_back({"neon", &kNeonKernels, true});
#endif
  isas.push_back({"portable", &kPortableKernels, true});
  return isas;
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : detect()) {
    if (isa.available) names.push_back(isa.name);
  }
  return names;
}

const Kernels& kernels_for(const std::string& name) {
  for (const Isa& isa : detect()) {
    if (isa.available && isa.name == name) return *isa.kernels;
  }
  throw std::invalid_argument("this CPU cannot run '" + name + "'");
}

const FloatKernels& floats_beside([[maybe_unused]] const Kernels& kernels) {
#ifdef __x86_64__
  if (kernels.lanes > 4) return kernels.lanes == 8 ? kFloats8 : kFloats16;
#endif
  return kFloats4;
}

}  // namespace eightfold
