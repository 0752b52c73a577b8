// The region loss: assignment by anchors, ignore mask, terms and gradient.
#pragma once

#include "yolort/loss.h"

namespace yolort {

// Switches are on above 0. yolort/ops/loss_config.py explains each.
struct LossParams {
  float box_weight, object_weight, noobject_weight, class_weight, prior_weight;
  float xy_bce, ciou, size_weighting;
  float object_bce, focal, rescore_own, rescore_best;
  float class_squared, label_smoothing;
  float ignore_iou, ignore_within_head;
  float move_collisions, anchor_iou, neighbours;
  float label_negatives;
};

using LossProblem = LossProblemOf<LossParams>;

inline void check_region_loss(const Heads& heads) {
  for (int h = 0; h < heads.count; ++h)
    require(heads.head[h].layout.has_region_loss, "the region loss needs heads with anchors");
  require(heads.extra.kind == ExtraKind::kNone, "the loss takes heads with no extra branch");
}

// An owner for each box, a box for each truth, and the terms of each block of boxes.
inline size_t region_loss_workspace(int64_t batch, int64_t boxes, int64_t truth_count) {
  return batch * (4 * (boxes + truth_count) + sizeof(LossTerms) * loss_blocks(boxes));
}

namespace cpu {
void region_loss(const Heads& heads, const LossProblem& problem, int threads);
}

namespace cuda {
void region_loss(const Heads& heads, const LossProblem& problem, Stream stream);
}

}  // namespace yolort
