// One thread for each value of each row.
#include "common/gathered.h"
#include "cuda/launch.cuh"
#include "yolort/gather.h"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void gather_kernel(const __grid_constant__ Heads heads, Gathering gathering) {
  const int64_t value = static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
  if (value >= static_cast<int64_t>(gathering.capacity) * gathering.width) return;
  const int image = blockIdx.y, column = value % gathering.width;
  const int64_t row = static_cast<int64_t>(image) * gathering.capacity + value / gathering.width;
  gathering.rows[row * gathering.width + column] =
      gathered_value(heads, gathering.geometry[image], image, gathering.indices[row], column);
}

}  // namespace

void gather(const Heads& heads, const Gathering& gathering, Stream stream) {
  const unsigned blocks = blocks_for(int64_t{gathering.capacity} * gathering.width, kThreads);
  launch(gather_kernel, dim3(blocks, heads.batch), kThreads, stream, heads, gathering);
}

}  // namespace yolort::cuda
