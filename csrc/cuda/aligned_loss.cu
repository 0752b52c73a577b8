// Five launches: a thread for each box decodes it; a block for each truth claims its best boxes; one for each image
// settles the claims and sets the targets; a thread for each box writes its terms and gradient; and the blocks' sums
// are added in a fixed order. No floating-point atomics, so every run gives the same bits.
#include "common/aligned_terms.h"
#include "cuda/loss_sums.cuh"
#include "yolort/aligned_loss.h"

namespace yolort::cuda {
namespace {

using Key = Alignment::Key;

__global__ void __launch_bounds__(kLossBlock, 2)
    predict_kernel(const __grid_constant__ Heads heads, const __grid_constant__ AlignedLossProblem problem) {
  const int box = blockIdx.x * kLossBlock + threadIdx.x;
  if (box < heads.boxes) Alignment(heads, problem, blockIdx.y).predict(box);
}

// Each round finds the best key below the last round's. A thread keeps its best two, so it seldom looks again.
__global__ void __launch_bounds__(kLossBlock, 2)
    claim_kernel(const __grid_constant__ Heads heads, const __grid_constant__ AlignedLossProblem problem) {
  constexpr Key kUnknown = ~Key{0};
  __shared__ Key warps[2][kLossBlock / kWarp];  // rounds take turns, so that each needs only one barrier
  const Alignment alignment(heads, problem, blockIdx.y);
  const int t = blockIdx.x, thread = threadIdx.x;
  if (thread == 0) alignment.best[t] = {};
  if (!alignment.is_box(t)) return;
  Key bound = kUnknown, first = kUnknown, second = kUnknown;
  for (int round = 0; round < alignment.choices(); ++round) {
    if (first == kUnknown) {
      first = second = 0;
      alignment.for_each_candidate(t, thread, kLossBlock, [&](int box) {
        const Key key = alignment.key_of(box, t, alignment.overlap(box, t));
        if (key >= bound) return;
        second = larger(second, smaller(first, key));
        first = larger(first, key);
      });
    }
    Key best = first;
    for (int gap = kWarp / 2; gap > 0; gap /= 2) best = larger(best, __shfl_xor_sync(kAllLanes, best, gap));
    if (thread % kWarp == 0) warps[round % 2][thread / kWarp] = best;
    __syncthreads();
    for (const Key other : warps[round % 2]) best = larger(best, other);
    if (best == 0) return;
    bound = best;
    if (first != best) continue;
    Positive& chosen = alignment.positives[Alignment::box_in(best)];
    atomicAdd(&chosen.claims, 1);
    atomicMax(&chosen.owner, t);
    first = second;
    second = kUnknown;
  }
}

__global__ void __launch_bounds__(kLossBlock, 1)
    settle_kernel(const __grid_constant__ Heads heads, const __grid_constant__ AlignedLossProblem problem) {
  const int image = blockIdx.x, thread = threadIdx.x;
  const Alignment alignment(heads, problem, image);
  TruthCounts& counts = problem.counts[image];
  if (thread == 0) counts = {};
  for (int box = thread; box < heads.boxes; box += kLossBlock) {
    if (!alignment.positives[box].claims) continue;
    const BestPositive own = alignment.settle(box);
    BestPositive& best = alignment.best[alignment.positives[box].owner];
    atomicMax(&best.key, own.key);
    atomicMax(&best.overlap, own.overlap);
  }
  __syncthreads();
  for (int t = thread; t < problem.truth_count; t += kLossBlock) {
    const TruthCounts one = alignment.outcome(t);
    if (one.lost) atomicAdd(&counts.lost, 1);
    if (one.invalid) atomicAdd(&counts.invalid, 1);
  }
  float targets = 0;
  for (int box = thread; box < heads.boxes; box += kLossBlock) {
    if (alignment.positives[box].claims) targets += alignment.set_target(box);
  }
  targets = block_sum({targets, 0, 0}).box;
  if (thread == 0) alignment.target_sums[image] = targets;
}

__device__ __forceinline__ LossTerms box_terms(const Heads& heads, const AlignedLossProblem& problem, int image,
                                               int box) {
  const Alignment alignment(heads, problem, image);
  const float normaliser = alignment.normaliser();
  const Prediction prediction = locate(heads, image, box);
  const AlignedBox own(heads, problem, prediction, normaliser);
  float background = 0;
  for (int entry = 0; entry < own.entries(); ++entry) {
    const bool is_gate = entry >= own.first_gate() && entry < own.first_gate() + own.gates();
    const float logit = is_gate ? logit_of(prediction.branch(kBoxBranch), entry) : 0;
    if (is_gate) background += softplus(logit);
    if (float* to = own.gradient(entry)) *to = is_gate ? logistic(logit) * own.gate_slope() : 0;
  }
  LossTerms terms = own.as_gate_term(background);
  if (alignment.positives[box].target > 0) terms = plus(terms, own.positive_terms(alignment, alignment.positives[box]));
  return {terms.box * normaliser, terms.objectness * normaliser, terms.classes * normaliser};
}

__global__ void __launch_bounds__(kLossBlock, 1)
    terms_kernel(const __grid_constant__ Heads heads, const __grid_constant__ AlignedLossProblem problem,
                 LossTerms* sums) {
  const int image = blockIdx.y, box = blockIdx.x * kLossBlock + threadIdx.x;
  const LossTerms terms = block_sum(box < heads.boxes ? box_terms(heads, problem, image, box) : LossTerms{});
  if (threadIdx.x == 0) sums[static_cast<int64_t>(image) * gridDim.x + blockIdx.x] = terms;
}

}  // namespace

void aligned_loss(const Heads& heads, const AlignedLossProblem& problem, Stream stream) {
  const int blocks = blocks_for(heads.boxes, kLossBlock);
  auto* sums = reinterpret_cast<LossTerms*>(Alignment(heads, problem, 0).target_sums + heads.batch);
  launch(predict_kernel, dim3(blocks, heads.batch), kLossBlock, stream, heads, problem);
  launch(claim_kernel, dim3(problem.truth_count, heads.batch), kLossBlock, stream, heads, problem);
  launch(settle_kernel, heads.batch, kLossBlock, stream, heads, problem);
  launch(terms_kernel, dim3(blocks, heads.batch), kLossBlock, stream, heads, problem, sums);
  launch(total_kernel, heads.batch, kWarp, stream, sums, blocks, problem.terms);
}

}  // namespace yolort::cuda
