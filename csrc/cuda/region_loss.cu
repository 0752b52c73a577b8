// Three launches: a block for each image assigns the truths; a thread for each box writes its terms and gradient;
// and the blocks' sums are added in a fixed order. No floating-point atomics, so every run gives the same bits.
#include "common/loss_terms.h"
#include "cuda/loss_sums.cuh"
#include "yolort/region_loss.h"

namespace yolort::cuda {
namespace {

__global__ void __launch_bounds__(kLossBlock, 1)
    assign_kernel(const __grid_constant__ Heads heads, const __grid_constant__ LossProblem problem) {
  __shared__ unsigned long long top_bid;
  const int image = blockIdx.x, thread = threadIdx.x, truth_count = problem.truth_count;
  const Assignment assignment(heads, problem, image);
  const auto claim = [&](int box, int round, int t) {
    atomicMin(&assignment.owners[box], assignment.claim_of(round, t));
  };
  TruthCounts& counts = problem.counts[image];
  for (int box = thread; box < heads.boxes; box += kLossBlock) assignment.owners[box] = Assignment::kNobody;
  for (int t = thread; t < truth_count; t += kLossBlock) assignment.claimed[t] = -1;
  if (thread == 0) counts = {};
  __syncthreads();

  // A box won in one round is never lost in a later one, so is_waiting may be read while others claim.
  for (int round = 0; round < assignment.rounds(); ++round) {
    bool any = false;
    for (int t = thread; t < truth_count; t += kLossBlock) {
      if (!assignment.is_waiting(t)) continue;
      claim(assignment.claimed[t] = assignment.choice(t, round), round, t);
      any = true;
    }
    if (!__syncthreads_or(any)) break;
  }
  for (int t = thread; t < truth_count; t += kLossBlock) {
    assignment.for_each_extra(t, [&](int box) { claim(box, Assignment::kExtraRound, t); });
  }
  for (int t = 0; heads.tree && t < truth_count; ++t) {
    if (kind_of(assignment.truths[t], heads) != TruthKind::kImageLabel) continue;
    if (thread == 0) top_bid = 0;
    __syncthreads();
    for (int box = thread; box < heads.boxes; box += kLossBlock) {
      atomicMax(&top_bid, label_bid(heads, image, box, assignment.truths[t].label));
    }
    __syncthreads();
    if (thread == 0) claim(assignment.claimed[t] = ~static_cast<uint32_t>(top_bid), Assignment::kLabelRound, t);
  }
  __syncthreads();

  for (int t = thread; t < truth_count; t += kLossBlock) {
    const TruthCounts one = assignment.outcome(t);
    if (one.moved) atomicAdd(&counts.moved, 1);
    if (one.lost) atomicAdd(&counts.lost, 1);
    if (one.invalid) atomicAdd(&counts.invalid, 1);
  }
}

__device__ __forceinline__ LossTerms box_terms(const Heads& heads, const LossProblem& problem, int image, int box) {
  const LossParams& params = problem.params;
  const Assignment assignment(heads, problem, image);
  const Logits logits(heads, locate(heads, image, box));
  const Gradient gradient(heads, problem, image, logits.values);
  for (int entry = 0; gradient.data && entry < kFirstClass + heads.classes; ++entry)
    gradient.data[entry * gradient.stride] = 0;
  if (assignment.owners[box] != Assignment::kNobody) {
    return AssignedBox(heads, problem, assignment, logits, gradient, box).terms();
  }
  const Prediction& values = logits.values;
  const Head& head = heads.head[values.head];
  const Box predicted =
      predicted_box(head, values.anchor, values.cell % head.columns, values.cell / head.columns, logits[0], logits[1],
                    log_size(logits[2], logits.coding), log_size(logits[3], logits.coding));
  float best = 0;
  for (int t = 0; t < problem.truth_count; ++t) {
    if (!is_visible(heads, params, assignment, t, values.head)) continue;
    best = larger(iou(predicted, box_of(assignment.truths[t], heads)), best);
  }
  const Background background(heads, problem, assignment);
  const float weight = is_ignored(params, best) ? 0 : background.weight;
  const Term term = background_term(params, logits[kObjectness]);
  gradient.set(logits, 4, term.slope * weight);
  return {background.prior ? add_prior(params, logits, gradient) : 0, term.loss * weight, 0};
}

__global__ void __launch_bounds__(kLossBlock, 2)
    terms_kernel(const __grid_constant__ Heads heads, const __grid_constant__ LossProblem problem, LossTerms* sums) {
  const int image = blockIdx.y, box = blockIdx.x * kLossBlock + threadIdx.x;
  const LossTerms terms = block_sum(box < heads.boxes ? box_terms(heads, problem, image, box) : LossTerms{});
  if (threadIdx.x == 0) sums[static_cast<int64_t>(image) * gridDim.x + blockIdx.x] = terms;
}

}  // namespace

void region_loss(const Heads& heads, const LossProblem& problem, Stream stream) {
  const int blocks = blocks_for(heads.boxes, kLossBlock);
  const int64_t assignments = static_cast<int64_t>(heads.batch) * (heads.boxes + problem.truth_count);
  auto* sums = reinterpret_cast<LossTerms*>(static_cast<int32_t*>(problem.workspace) + assignments);
  launch(assign_kernel, heads.batch, kLossBlock, stream, heads, problem);
  launch(terms_kernel, dim3(blocks, heads.batch), kLossBlock, stream, heads, problem, sums);
  launch(total_kernel, heads.batch, kWarp, stream, sums, blocks, problem.terms);
}

}  // namespace yolort::cuda
