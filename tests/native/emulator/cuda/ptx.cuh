// Stands where csrc/cuda/ptx.cuh would, which describes both functions.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "common/math.h"

namespace yolort::cuda {

inline void multiply_add(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4]) {
  const int g = emulator::lane() / 4, t = emulator::lane() % 4;
  // The 16 depths that four neighbouring lanes hold between them.
  const auto unpack = [](const uint64_t* lanes, float* depths) {
    for (int i = 0; i < 16; ++i) depths[i] = to_float(Half{static_cast<uint16_t>(lanes[i / 4] >> i % 4 * 16)});
  };
  float rows[2][16], columns[2][16];
  for (int i = 0; i < 2; ++i) unpack(emulator::exchange(~0u, a[i] | uint64_t{a[i + 2]} << 32) + 4 * g, rows[i]);
  const uint64_t* lanes = emulator::exchange(~0u, b[0] | uint64_t{b[1]} << 32);
  for (int i = 0; i < 2; ++i) unpack(lanes + 4 * (2 * t + i), columns[i]);
  for (int i = 0; i < 4; ++i) {
    for (int depth = 0; depth < 16; ++depth) sums[i] += rows[i / 2][depth] * columns[i % 2][depth];
  }
}

inline void follow_previous_kernel() {}

}  // namespace yolort::cuda
