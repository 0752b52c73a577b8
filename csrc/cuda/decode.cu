// One thread for each box of every head. Most read their objectness or their classes, write a zero and are done.
#include "common/candidates.h"
#include "cuda/launch.cuh"
#include "yolort/decode.h"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void decode_kernel(const __grid_constant__ Heads heads, Thresholds thresholds, Candidates candidates) {
  const int box = blockIdx.x * kThreads + threadIdx.x, image = blockIdx.y;
  if (box >= heads.boxes) return;
  const int64_t at = static_cast<int64_t>(image) * heads.boxes + box;
  candidates.best[at] = Scorer(heads, thresholds, image).decode(locate(heads, image, box), candidates.records[at]);
}

}  // namespace

void decode(const Heads& heads, Thresholds thresholds, Candidates candidates, Stream stream) {
  launch(decode_kernel, dim3(blocks_for(heads.boxes, kThreads), heads.batch), kThreads, stream, heads, thresholds,
         candidates);
}

}  // namespace yolort::cuda
