// The task-aligned loss (Feng et al., 2021): assignment, CIoU, class and distance terms, and their gradient.
// docs/loss.md defines it.
#pragma once

#include "yolort/loss.h"

namespace yolort {

// yolort/ops/loss_config.py explains each.
struct AlignedLossParams {
  float box_weight, class_weight, distance_weight;
  float candidates, one_to_one;
};

using AlignedLossProblem = LossProblemOf<AlignedLossParams>;

inline bool has_aligned_loss(const Layout& layout) { return !layout.activated && !layout.softmax; }

inline void check_aligned_loss(const Heads& heads) {
  for (int h = 0; h < heads.count; ++h) {
    require(has_aligned_loss(heads.head[h].layout) && !heads.tree,
            "the task-aligned loss needs a logit for each class");
  }
  require(heads.extra.kind == ExtraKind::kNone, "the loss takes heads with no extra branch");
}

// What the assignment keeps for each box.
struct Positive {
  float x, y, width, height;  // the predicted box, in input pixels
  int32_t claims, owner;      // how many truths chose it, and the one that it is assigned to, or -1
  float overlap, target;
};

// And for each truth.
struct BestPositive {
  unsigned long long key;  // its alignment, and then its box
  uint32_t overlap;        // the bits of a float
  uint32_t unused;
};

// Each truth's best, each box's assignment, each image's sum of targets, and the terms of each block of boxes.
inline size_t aligned_loss_workspace(int64_t batch, int64_t boxes, int64_t truth_count) {
  return batch * (sizeof(BestPositive) * truth_count + sizeof(Positive) * boxes + sizeof(float) +
                  sizeof(LossTerms) * loss_blocks(boxes));
}

namespace cpu {
void aligned_loss(const Heads& heads, const AlignedLossProblem& problem, int threads);
}

namespace cuda {
void aligned_loss(const Heads& heads, const AlignedLossProblem& problem, Stream stream);
}

}  // namespace yolort
