// The processor's flags that __builtin_cpu_supports lacks in some compilers.
#pragma once

#include <cpuid.h>

namespace yolort::network {

struct CpuidRegisters {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

inline CpuidRegisters extended_features(unsigned subleaf) {
  constexpr unsigned kLeaf = 7;
  CpuidRegisters flags;
  __get_cpuid_count(kLeaf, subleaf, &flags.eax, &flags.ebx, &flags.ecx, &flags.edx);
  return flags;
}

inline bool has_avx_vnni() { return extended_features(1).eax & (1 << 4); }
inline bool has_amx_bf16() { return extended_features(0).edx & (1 << 22); }

}  // namespace yolort::network
