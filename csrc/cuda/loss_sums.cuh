// Adding up a loss's terms in a fixed order, so that every run gives the same bits.
#pragma once

#include "cuda/launch.cuh"
#include "yolort/loss.h"

namespace yolort::cuda {
namespace {

__device__ __forceinline__ LossTerms plus(const LossTerms& a, const LossTerms& b) {
  return {a.box + b.box, a.objectness + b.objectness, a.classes + b.classes};
}

__device__ __forceinline__ LossTerms warp_sum(LossTerms terms) {
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    terms = plus(terms, {__shfl_xor_sync(kAllLanes, terms.box, gap), __shfl_xor_sync(kAllLanes, terms.objectness, gap),
                         __shfl_xor_sync(kAllLanes, terms.classes, gap)});
  }
  return terms;
}

// Of a block of kLossBlock threads, which all call it, once. Only the first thread gets the sum.
__device__ __forceinline__ LossTerms block_sum(LossTerms terms) {
  __shared__ LossTerms warps[kLossBlock / kWarp];
  terms = warp_sum(terms);
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = terms;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kLossBlock / kWarp; ++warp) terms = plus(terms, warps[warp]);
  return terms;
}

// One warp for each image, over its blocks' sums.
__global__ void total_kernel(const LossTerms* sums, int blocks, LossTerms* totals) {
  LossTerms terms{};
  for (int block = threadIdx.x; block < blocks; block += kWarp) {
    terms = plus(terms, sums[static_cast<int64_t>(blockIdx.x) * blocks + block]);
  }
  terms = warp_sum(terms);
  if (threadIdx.x == 0) totals[blockIdx.x] = terms;
}

}  // namespace
}  // namespace yolort::cuda
