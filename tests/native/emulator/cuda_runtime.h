// Stands where CUDA's header would, so that the host compiler builds the real .cu files. See emulator.cpp.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("emulated_shared")))

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// `seed` shuffles the order of blocks, warps and lanes. The barrier at `skipped_file`:`skipped_line` does nothing.
void configure(uint32_t seed, const char* skipped_file, int skipped_line);

// Returns null, or what went wrong.
const char* run(dim3 grid, dim3 block, const std::function<void()>& kernel);

bool block_barrier(bool vote, const char* file, int line);
void warp_barrier(const char* file, int line);

// Every lane of the warp gives a value, and gets all 32.
const uint64_t* exchange(unsigned mask, uint64_t value);
int lane();

template <class T>
T read_lane(unsigned mask, T value, int source) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, &exchange(mask, bits)[source], sizeof(T));
  return value;
}

}  // namespace emulator

#define __syncthreads() emulator::block_barrier(false, __FILE__, __LINE__)
#define __syncthreads_or(vote) emulator::block_barrier(vote, __FILE__, __LINE__)
#define __syncwarp() emulator::warp_barrier(__FILE__, __LINE__)

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint64_t* votes = emulator::exchange(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return emulator::read_lane(mask, value, emulator::lane() ^ gap);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int step) {
  return emulator::read_lane(mask, value, emulator::lane() - (emulator::lane() >= step ? step : 0));
}

#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// One fiber runs at a time, so plain arithmetic is atomic.
template <class T>
T atomicAdd(T* address, T value) {
  return (*address += value) - value;
}

template <class T>
void atomicMin(T* address, T value) {
  if (value < *address) *address = value;
}

template <class T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaError_t = const char*;
inline constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

// The emulated GPU is a small Hopper.
struct cudaFuncAttributes {
  int ptxVersion;
};

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  return attributes->ptxVersion = 90, cudaSuccess;
}

enum { cudaDevAttrMultiProcessorCount, cudaLaunchAttributeProgrammaticStreamSerialization };
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* multiprocessors, int, int) { return *multiprocessors = 2, cudaSuccess; }
inline cudaError_t cudaDriverGetVersion(int* version) { return *version = 13000, cudaSuccess; }

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel takes at most 4 KiB of parameters");
  return emulator::run(config->gridDim, config->blockDim, [&] { kernel(arguments...); });
}
