// The steps of the task-aligned loss, for one box or one truth of one image. Claims commute, so the outcome does not
// depend on the order of the threads.
#pragma once

#include "common/loss_boxes.h"
#include "common/prediction.h"
#include "yolort/aligned_loss.h"

namespace yolort {

YOLORT_INLINE float logit_of(const Values& values, int i) { return clamped(values[i], -kLargestLogit, kLargestLogit); }

// The softmax over one side's bins, and the distance that it gives.
struct Distribution {
  float shift = -INFINITY, sum = 0, mean = 0;

  Distribution() = default;
  YOLORT_INLINE Distribution(const Values& values, int first, int bins) {
    for (int bin = 0; bin < bins; ++bin) shift = larger(logit_of(values, first + bin), shift);
    for (int bin = 0; bin < bins; ++bin) {
      const float power = exponential(logit_of(values, first + bin) - shift);
      sum += power;
      mean += power * bin;
    }
    mean /= sum;
  }
};

// One of the four numbers that give a box: an entry of its head, or the mean of a side's bins.
YOLORT_INLINE float box_number(const Head& head, const Values& values, int side) {
  return head.bins == 1 ? logit_of(values, side) : Distribution(values, side * head.bins, head.bins).mean;
}

// In input pixels, with its derivatives by those numbers.
YOLORT_INLINE DualBox box_from(const Head& head, const Prediction& prediction, const float (&numbers)[4]) {
  Dual n[4];
  for (int i = 0; i < 4; ++i) n[i] = numbers[i], n[i].by[i] = 1;
  const int column = prediction.cell % head.columns, row = prediction.cell / head.columns;
  const BoxCoding coding = head.layout.coding;
  if (coding == BoxCoding::kDistances) {
    return {((n[2] - n[0]) * 0.5f + (column + 0.5f)) * head.cell_width,
            ((n[3] - n[1]) * 0.5f + (row + 0.5f)) * head.cell_height, (n[0] + n[2]) * head.cell_width,
            (n[1] + n[3]) * head.cell_height};
  }
  const auto centre = [&](const Dual& offset, int cell) {
    return coding == BoxCoding::kFree ? offset + static_cast<float>(cell) : centre_of(offset, cell, head.scale_xy);
  };
  return {centre(n[0], column) * head.cell_width, centre(n[1], row) * head.cell_height,
          size_of(log_size(n[2], coding)) * head.anchor[prediction.anchor][0],
          size_of(log_size(n[3], coding)) * head.anchor[prediction.anchor][1]};
}

// One image's part of the workspace, and the steps that fill it.
class Alignment {
 public:
  using Key = unsigned long long;  // descending keys give the highest alignment, and then the lowest box

  YOLORT_INLINE Alignment(const Heads& heads, const AlignedLossProblem& problem, int image)
      : truths(problem.truths + static_cast<int64_t>(image) * problem.truth_count),
        heads_(heads),
        problem_(problem),
        image_(image) {
    auto* all_best = static_cast<BestPositive*>(problem.workspace);
    auto* all_positives =
        reinterpret_cast<Positive*>(all_best + static_cast<int64_t>(heads.batch) * problem.truth_count);
    best = all_best + static_cast<int64_t>(image) * problem.truth_count;
    positives = all_positives + static_cast<int64_t>(image) * heads.boxes;
    target_sums = reinterpret_cast<float*>(all_positives + static_cast<int64_t>(heads.batch) * heads.boxes);
  }

  YOLORT_INLINE static int box_in(Key key) { return ~static_cast<uint32_t>(key); }
  YOLORT_INLINE bool is_box(int t) const { return kind_of(truths[t], heads_) == TruthKind::kBox; }
  YOLORT_INLINE int choices() const { return smaller(larger(problem_.params.candidates, 1.f), 1e6f); }

  // Step 1.
  YOLORT_INLINE void predict(int box) const {
    const Prediction prediction = locate(heads_, image_, box);
    const Head& head = heads_.head[prediction.head];
    float numbers[4];
    for (int side = 0; side < 4; ++side) numbers[side] = box_number(head, prediction.branch(kBoxBranch), side);
    predict(box, prediction, numbers);
  }

  YOLORT_INLINE void predict(int box, const Prediction& prediction, const float (&numbers)[4]) const {
    const DualBox found = box_from(heads_.head[prediction.head], prediction, numbers);
    positives[box] = {found.x.value, found.y.value, found.width.value, found.height.value, 0, -1, 0, 0};
  }

  // For step 2, in which each truth claims its best boxes: calls visit(box) for every `step`-th of its candidates.
  template <class Visit>
  YOLORT_INLINE void for_each_candidate(int t, int first, int step, Visit visit) const {
    for (int h = 0; h < heads_.count; ++h) {
      const Head& head = heads_.head[h];
      const Cells inside = cells_in(truths[t], head);
      const int count = inside.columns * inside.rows;
      for (int i = first; i < head.anchors * count; i += step) {
        const int row = inside.top + i % count / inside.columns, column = inside.left + i % inside.columns;
        visit(head.first_box + i / count * cells(head) + row * head.columns + column);
      }
    }
  }

  // The CIoU of a box with a truth, or 0.
  YOLORT_INLINE float overlap(int box, int t) const {
    const Positive& one = positives[box];
    return larger(ciou({one.x, one.y, one.width, one.height}, truths[t]).value, 0.f);
  }

  // At least `overlap`, and far cheaper: the IoU, with room for rounding.
  YOLORT_INLINE float overlap_bound(int box, const Box& truth) const {
    const Positive& one = positives[box];
    return iou(DualBox{one.x, one.y, one.width, one.height}, truth).value * 1.001f;
  }

  // 0 where the box has no alignment with the truth.
  YOLORT_INLINE Key key_of(int box, int t, float overlap) const {
    const Prediction prediction = locate(heads_, image_, box);
    float score = logistic(prediction.branch(kClassBranch)[truths[t].label]);
    if (heads_.head[prediction.head].layout.has_objectness) score *= logistic(prediction.branch(kObjectnessBranch)[0]);
    const float cube = overlap * overlap * overlap, alignment = sqrtf(score) * cube * cube;
    return alignment > 0 ? static_cast<Key>(bits_as<uint32_t>(alignment)) << 32 | ~static_cast<uint32_t>(box) : 0;
  }

  // Step 3, for a box that is claimed. A contested one goes to the truth that it overlaps most, of all that it is a
  // candidate for. The caller keeps each owner's largest key and overlap.
  YOLORT_INLINE BestPositive settle(int box) const {
    Positive& one = positives[box];
    one.overlap = overlap(box, one.owner);
    const Prediction prediction = locate(heads_, image_, box);
    const Head& head = heads_.head[prediction.head];
    for (int t = 0; one.claims > 1 && t < problem_.truth_count; ++t) {
      if (!is_box(t) ||
          !cells_in(truths[t], head).holds(prediction.cell % head.columns, prediction.cell / head.columns))
        continue;
      const float rival = overlap(box, t);
      if (rival > one.overlap || (rival == one.overlap && t < one.owner)) one.owner = t, one.overlap = rival;
    }
    return {key_of(box, one.owner, one.overlap), bits_as<uint32_t>(one.overlap), 0};
  }

  // Step 4, for a box that is claimed. Returns its target.
  YOLORT_INLINE float set_target(int box) const {
    Positive& one = positives[box];
    const Key key = key_of(box, one.owner, one.overlap), best_key = best[one.owner].key;
    const auto alignment = [](Key of) { return bits_as<float>(static_cast<uint32_t>(of >> 32)); };
    const bool alone = problem_.params.one_to_one > 0;
    if (alone && key != best_key) return 0;
    const float best_overlap = alone ? one.overlap : bits_as<float>(best[one.owner].overlap);
    const float weight = smaller(truths[one.owner].weight, 1.f);
    return one.target = weight * alignment(key) * best_overlap / (alignment(best_key) + 1e-9f);
  }

  YOLORT_INLINE TruthCounts outcome(int t) const {
    return {0, is_box(t) && best[t].key == 0, kind_of(truths[t], heads_) == TruthKind::kInvalid};
  }

  // What every term is multiplied by, once every image has its sum of targets.
  YOLORT_INLINE float normaliser() const {
    float sum = 0;
    for (int image = 0; image < heads_.batch; ++image) sum += target_sums[image];
    return heads_.batch / larger(sum, 1.f);
  }

  YOLORT_INLINE Dual ciou(const DualBox& box, const Truth& truth) const {
    return complete_iou(box, box_of(truth, heads_), truth.width * heads_.width / (truth.height * heads_.height));
  }

  const Truth* truths;
  BestPositive* best;
  Positive* positives;
  float* target_sums;  // [batch]

 private:
  struct Cells {
    int left, top, columns, rows;

    YOLORT_INLINE bool holds(int column, int row) const {
      return column >= left && column < left + columns && row >= top && row < top + rows;
    }
  };

  // Those whose centres lie strictly inside a truth. A small truth counts as larger, or it might have none.
  YOLORT_INLINE Cells cells_in(const Truth& truth, const Head& head) const {
    constexpr float kLeastSide = 16;
    const Box box =
        from_centre(truth.x * heads_.width, truth.y * heads_.height, larger(truth.width * heads_.width, kLeastSide),
                    larger(truth.height * heads_.height, kLeastSide));
    const int left = larger<int>(floorf(box.left / head.cell_width + 0.5f), 0);
    const int top = larger<int>(floorf(box.top / head.cell_height + 0.5f), 0);
    const int right = smaller<int>(ceilf(box.right / head.cell_width - 0.5f), head.columns);
    const int bottom = smaller<int>(ceilf(box.bottom / head.cell_height - 0.5f), head.rows);
    return {left, top, larger(right - left, 0), larger(bottom - top, 0)};
  }

  const Heads& heads_;
  const AlignedLossProblem& problem_;
  int image_;
};

// The terms of one box, before the normaliser, and their gradient. The caller first sets every entry's gradient as for
// the background: its gate's logistic times `gate_slope()`, and zero for the rest.
class AlignedBox {
 public:
  YOLORT_INLINE AlignedBox(const Heads& heads, const AlignedLossProblem& problem, const Prediction& prediction,
                           float normaliser)
      : heads_(heads),
        params_(problem.params),
        prediction_(prediction),
        head_(heads.head[prediction.head]),
        tensor_(problem.gradient[prediction.head]),
        scale_(normaliser * (problem.scale ? problem.scale[prediction.image] : 1)) {}

  // The gate is the objectness, or with none the classes: the entries that every box learns.
  YOLORT_INLINE int first_gate() const { return 4 * head_.bins; }
  YOLORT_INLINE int gates() const { return head_.layout.has_objectness ? 1 : heads_.classes; }
  YOLORT_INLINE int entries() const { return first_gate() + head_.layout.has_objectness + heads_.classes; }
  YOLORT_INLINE float gate_slope() const { return params_.class_weight * scale_; }
  YOLORT_INLINE LossTerms as_gate_term(float loss) const {
    const float weighted = loss * params_.class_weight;
    return head_.layout.has_objectness ? LossTerms{0, weighted, 0} : LossTerms{0, 0, weighted};
  }

  // Null where no gradient is wanted.
  YOLORT_INLINE float* gradient(int entry) const {
    if (!tensor_.data) return nullptr;
    return static_cast<float*>(tensor_.data) +
           offset_of(tensor_, prediction_.image, prediction_.anchor * entries() + entry, prediction_.cell);
  }

  // What a positive adds to the background's terms.
  YOLORT_INLINE LossTerms positive_terms(const Alignment& alignment, const Positive& positive) const {
    const Truth truth = alignment.truths[positive.owner];
    const Values values = prediction_.branch(kBoxBranch);
    const int label = truth.label, gate = first_gate() + (head_.layout.has_objectness ? 0 : label);
    const float target = positive.target;
    LossTerms terms = as_gate_term(-target * logit_of(values, gate));
    add(gate, -target * params_.class_weight);
    for (int k = 0; head_.layout.has_objectness && k < heads_.classes; ++k) {
      const float logit = logit_of(values, gate + 1 + k), weight = target * params_.class_weight;
      terms.classes += weight * softplus(k == label ? -logit : logit);
      add(gate + 1 + k, weight * (logistic(logit) - (k == label)));
    }
    float numbers[4];
    Distribution sides[4];
#pragma unroll
    for (int side = 0; side < 4; ++side) {
      if (head_.bins > 1) sides[side] = Distribution(values, side * head_.bins, head_.bins);
      numbers[side] = head_.bins > 1 ? sides[side].mean : logit_of(values, side);
    }
    const Dual overlap_term =
        (1.f - alignment.ciou(box_from(head_, prediction_, numbers), truth)) * (target * params_.box_weight);
    terms.box = overlap_term.value;
#pragma unroll
    for (int side = 0; side < 4; ++side) {
      const float weight = head_.layout.coding == BoxCoding::kDistances ? target * params_.distance_weight / 4 : 0;
      const float wanted = distance_to(box_of(truth, heads_), side);
      terms.box += head_.bins == 1 ? absolute_term(side, numbers[side] - wanted, weight, overlap_term.by[side])
                                   : distribution_term(side, sides[side], wanted, weight, overlap_term.by[side]);
    }
    return terms;
  }

 private:
  YOLORT_INLINE void add(int entry, float slope) const {
    if (float* to = gradient(entry)) *to += slope * scale_;
  }

  // From the cell's centre, in cells.
  YOLORT_INLINE float distance_to(const Box& box, int side) const {
    const float x = prediction_.cell % head_.columns + 0.5f, y = prediction_.cell / head_.columns + 0.5f;
    if (side % 2 == 0) return side == 0 ? x - box.left / head_.cell_width : box.right / head_.cell_width - x;
    return side == 1 ? y - box.top / head_.cell_height : box.bottom / head_.cell_height - y;
  }

  // L1, in fractions of the input. These two also pass `by_number`, the CIoU term's derivative, on to the entries.
  YOLORT_INLINE float absolute_term(int side, float error, float weight, float by_number) const {
    const float a_cell = weight / (side % 2 ? head_.rows : head_.columns);
    add(side, by_number + a_cell * ((error > 0) - (error < 0)));
    return a_cell * fabsf(error);
  }

  // Cross-entropy with the two bins around the distance.
  YOLORT_INLINE float distribution_term(int side, const Distribution& found, float wanted, float weight,
                                        float by_number) const {
    const Values values = prediction_.branch(kBoxBranch);
    const int first = side * head_.bins;
    const float distance = clamped(wanted, 0.f, head_.bins - 1.01f);
    float loss = logf(found.sum);
    for (int bin = 0; bin < head_.bins; ++bin) {
      const float shifted = logit_of(values, first + bin) - found.shift;
      const float share = larger(1 - fabsf(bin - distance), 0.f);
      loss -= share * shifted;
      if (!tensor_.data) continue;
      const float probability = exponential(shifted) / found.sum;
      add(first + bin, weight * (probability - share) + by_number * probability * (bin - found.mean));
    }
    return weight * loss;
  }

  const Heads& heads_;
  const AlignedLossParams& params_;
  const Prediction& prediction_;
  const Head& head_;
  const HeadTensor& tensor_;
  float scale_;
};

}  // namespace yolort
