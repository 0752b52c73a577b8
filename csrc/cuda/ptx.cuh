// The instructions that CUDA C++ has no words for. The tests' emulator has its own version of this file.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace yolort::cuda {

// sums += a x b on the tensor cores, for a warp's 16 x 16 `a` and 16 x 8 `b` in pairs of fp16. Lane 4 g + t holds the
// columns 2 t and 2 t + 1: of a's row g in a[0], of its row g + 8 in a[1], and of the same rows of the sums. b[0] is
// those two rows of b's column g. a[2], a[3] and b[1] are the same, 8 deeper.
__device__ __forceinline__ void multiply_add(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#elif __CUDA_ARCH__ >= 750
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#else
  __trap();
#endif
}

// A kernel from `launch_overlapped` calls this before it touches a tensor. It waits for the kernel before it to end,
// and lets the kernel after it start.
__device__ __forceinline__ void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace yolort::cuda
