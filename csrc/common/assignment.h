// Which box is assigned to which truth. Truths claim boxes and the lowest claim wins, so the outcome does not depend on
// the order of the claims. In round r each truth still without a box claims the one of its r-th best anchor.
#pragma once

#include "common/loss_boxes.h"
#include "common/prediction.h"
#include "yolort/region_loss.h"

namespace yolort {

YOLORT_INLINE int cell_along(float fraction, int cells) {
  return smaller(static_cast<int>(fraction * cells), cells - 1);
}

// One image's part of the workspace, and the steps that fill it.
class Assignment {
 public:
  static constexpr int32_t kNobody = INT32_MAX;
  static constexpr int kExtraRound = kMaxHeads * kMaxAnchors, kLabelRound = kExtraRound + 1;

  YOLORT_INLINE Assignment(const Heads& heads, const LossProblem& problem, int image)
      : truths(problem.truths + static_cast<int64_t>(image) * problem.truth_count),
        owners(static_cast<int32_t*>(problem.workspace) +
               static_cast<int64_t>(image) * (heads.boxes + problem.truth_count)),
        claimed(owners + heads.boxes),
        heads_(heads),
        params_(problem.params) {}

  YOLORT_INLINE int rounds() const {
    int anchors = 0;
    for (int h = 0; h < heads_.count; ++h) anchors += heads_.head[h].anchors;
    return params_.move_collisions > 0 ? anchors : 1;
  }

  // Earlier rounds win. Within a round the first truth wins, or with the original rule the last.
  YOLORT_INLINE int32_t claim_of(int round, int t) const { return round * kMaxTruths + ordered(t); }
  YOLORT_INLINE int owner_of(int box) const { return owners[box] == kNobody ? -1 : ordered(owners[box] % kMaxTruths); }
  YOLORT_INLINE bool is_placed(int t) const { return claimed[t] >= 0 && owner_of(claimed[t]) == t; }
  YOLORT_INLINE bool is_waiting(int t) const { return kind_of(truths[t], heads_) == TruthKind::kBox && !is_placed(t); }

  // The box, in the truth's cell, of the anchor whose shape fits it `rank`-th best.
  YOLORT_INLINE int choice(int t, int rank) const {
    float last_fit = INFINITY;
    int last_box = -1;
    for (int r = 0; r <= rank; ++r) {
      float best_fit = -1;
      int best_box = last_box;
      for (int h = 0; h < heads_.count; ++h) {
        for (int a = 0; a < heads_.head[h].anchors; ++a) {
          const float fit = shape_fit(truths[t], heads_.head[h], a);
          const int box = box_in_cell(truths[t], heads_.head[h], a);
          if (fit > best_fit && (fit < last_fit || (fit == last_fit && box > last_box))) best_fit = fit, best_box = box;
        }
      }
      last_fit = best_fit, last_box = best_box;
    }
    return last_box;
  }

  // Calls claim(box) for the further positives of a truth: other anchors that fit well, and the nearest cells.
  template <class Claim>
  YOLORT_INLINE void for_each_extra(int t, Claim claim) const {
    const Truth truth = truths[t];
    if (kind_of(truth, heads_) != TruthKind::kBox) return;
    for (int h = 0; h < heads_.count; ++h) {
      const Head& head = heads_.head[h];
      const int columns = head.columns, rows = head.rows;
      for (int a = 0; a < head.anchors; ++a) {
        const int box = box_in_cell(truth, head, a);
        if (box != claimed[t] && !(shape_fit(truth, head, a) > params_.anchor_iou)) continue;
        claim(box);
        if (!(params_.neighbours > 0)) continue;
        const int column = cell_along(truth.x, columns), row = cell_along(truth.y, rows);
        const int dx = truth.x * columns - column < 0.5f ? -1 : 1, dy = truth.y * rows - row < 0.5f ? -1 : 1;
        if (column + dx >= 0 && column + dx < columns) claim(box + dx);
        if (row + dy >= 0 && row + dy < rows) claim(box + dy * columns);
      }
    }
  }

  // Call it once every claim is in. An extra claim never wins a box that its own truth lost in a round.
  YOLORT_INLINE TruthCounts outcome(int t) const {
    const TruthKind kind = kind_of(truths[t], heads_);
    if (kind == TruthKind::kPadding || kind == TruthKind::kInvalid) return {0, 0, kind == TruthKind::kInvalid};
    if (!is_placed(t)) return {0, 1, 0};
    return {kind == TruthKind::kBox && owners[claimed[t]] >= kMaxTruths, 0, 0};
  }

  const Truth* truths;
  int32_t* owners;   // [boxes]: the winning claim, or kNobody
  int32_t* claimed;  // [truths]: the box that each last claimed in a round, or -1

 private:
  YOLORT_INLINE int ordered(int t) const { return params_.move_collisions > 0 ? t : kMaxTruths - 1 - t; }

  YOLORT_INLINE float shape_fit(const Truth& truth, const Head& head, int a) const {
    const Box shape{0, 0, truth.width * heads_.width, truth.height * heads_.height};
    return larger(iou(shape, {0, 0, head.anchor[a][0], head.anchor[a][1]}), 0.f);
  }

  YOLORT_INLINE static int box_in_cell(const Truth& truth, const Head& head, int a) {
    const int columns = head.columns;
    return head.first_box + a * cells(head) + cell_along(truth.y, head.rows) * columns + cell_along(truth.x, columns);
  }

  const Heads& heads_;
  const LossParams& params_;
};

}  // namespace yolort
