// What an x86-64 CPU and its system can run. __builtin_cpu_supports would need a part of the
// compiler's library that a Windows build may lack or never start, and then it finds nothing.
#pragma once

namespace eightfold {

struct X86Features {
  bool avx2, avx_vnni, avx512, avx512_vnni, avx512_vbmi, amx, is_amd;
};

const X86Features& x86_features();

}  // namespace eightfold
