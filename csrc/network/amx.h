// Intel's matrix instructions. There are eight tiles, each a register of up to 16 rows of 64 bytes.
// tests/native/emulator has a file of this name, which stands in for it on other processors.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include "network/amx_shapes.h"
#include "network/x86_features.h"

namespace yolort::network::amx {

// Linux lets a process use the tiles only once it has asked.
inline bool enable() {
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return has_amx_bf16() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

// These are assembly because GCC's intrinsics take no tile from a template, and do not say which memory they read.
inline void configure(const Shapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }

inline void release() { asm volatile("tilerelease"); }

template <int kTile>
inline void load(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
inline void store(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

// Sums in float32 gain the product of two tiles of bf16 pairs.
template <int kSums, int kLeft, int kRight>
inline void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace yolort::network::amx
