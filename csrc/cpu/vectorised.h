// The CPU kernels are plain loops that the compiler vectorises. On x86-64 each is also built for AVX2 and AVX-512, and
// the loader picks; on aarch64 NEON is always there.
#pragma once

#if defined(__x86_64__) && defined(__linux__)
#define YOLORT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define YOLORT_VECTORISED
#endif
