// Every kernel starts here. With no <<< >>> in them, the .cu files are also plain C++, which the tests emulate.
#pragma once

#include <cuda_runtime.h>

#include "yolort/types.h"

namespace yolort::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;

inline unsigned blocks_for(int64_t items, int per_block) { return (items + per_block - 1) / per_block; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Throws std::runtime_error if the launch is refused.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, Stream stream, const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// The architecture that the current GPU's code of a kernel was compiled for: 90 for Hopper.
template <class Argument>
int architecture_of(void (*kernel)(Argument)) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.ptxVersion;
}

// For a kernel that calls `follow_previous_kernel`. From Hopper on, it starts while the kernel before it still runs,
// which hides the launch. Graphs can hold such a launch from CUDA 12.3 on.
template <class Argument>
void launch_overlapped(void (*kernel)(Argument), dim3 grid, dim3 block, Stream stream, const Argument& argument) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  config.attrs = &overlap;
  config.numAttrs = driver >= 12030 && architecture_of(kernel) >= 90;
  check(cudaLaunchKernelEx(&config, kernel, argument));
}

}  // namespace yolort::cuda
