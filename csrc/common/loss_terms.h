// The region loss and its gradient, for one box.
#pragma once

#include "common/assignment.h"

namespace yolort {

inline constexpr float kLeastProbability = 1e-6f;

// The loss takes joined tensors, where a box's entries are its four numbers, its objectness and its classes.
inline constexpr int kObjectness = 4, kFirstClass = 5;

// A prediction's entries as logits. A new_coords head holds probabilities, which are turned back.
struct Logits {
  Prediction values;
  Values entries;
  bool activated;
  BoxCoding coding;

  YOLORT_INLINE Logits(const Heads& heads, const Prediction& values)
      : values(values),
        entries(values.branch(kBoxBranch)),
        activated(heads.head[values.head].layout.activated),
        coding(heads.head[values.head].layout.coding) {}

  YOLORT_INLINE float probability(int entry) const {
    return clamped(entries[entry], kLeastProbability, 1 - kLeastProbability);
  }
  YOLORT_INLINE float operator[](int entry) const {
    if (activated) return logf(probability(entry) / (1 - probability(entry)));
    return clamped(entries[entry], -kLargestLogit, kLargestLogit);
  }
  YOLORT_INLINE float slope(int entry) const {
    return activated ? 1 / (probability(entry) * (1 - probability(entry))) : 1;
  }
};

// The same logits, by class.
struct ClassLogits {
  const Logits& logits;

  YOLORT_INLINE float operator[](int k) const { return logits[kFirstClass + k]; }
};

// Where one box's gradient goes, if it is wanted.
struct Gradient {
  float* data;
  int64_t stride;
  float scale;

  YOLORT_INLINE Gradient(const Heads& heads, const LossProblem& problem, int image, const Prediction& values) {
    const HeadTensor& tensor = problem.gradient[values.head];
    const int64_t offset = offset_of(tensor, image, values.anchor * (kFirstClass + heads.classes), values.cell);
    data = tensor.data ? static_cast<float*>(tensor.data) + offset : nullptr;
    stride = tensor.channel_stride;
    scale = problem.scale ? problem.scale[image] : 1;
  }

  YOLORT_INLINE void set(const Logits& logits, int entry, float by_logit) const {
    if (data) data[entry * stride] = by_logit * logits.slope(entry) * scale;
  }
};

// Whether a truth counts towards the ignore rule and the best IoU of a box in `head`.
YOLORT_INLINE bool is_visible(const Heads& heads, const LossParams& params, const Assignment& assignment, int t,
                              int head) {
  if (kind_of(assignment.truths[t], heads) != TruthKind::kBox) return false;
  return !(params.ignore_within_head > 0) || head_of(heads, assignment.claimed[t]) == head;
}

// The implementation that looks within one head also ignores at the threshold itself.
YOLORT_INLINE bool is_ignored(const LossParams& params, float best_iou) {
  return (best_iou > params.ignore_iou) | ((params.ignore_within_head > 0) & (best_iou == params.ignore_iou));
}

struct Term {
  float loss, slope;
};

// The objectness term of a box that is assigned to nothing, before its weight.
YOLORT_INLINE Term background_term(const LossParams& params, float logit) {
  const float p = logistic(logit), by_logit = p * (1 - p), entropy = softplus(logit);
  const float loss = params.object_bce > 0 ? entropy : p * p / 2, slope = params.object_bce > 0 ? p : p * by_logit;
  return {params.focal > 0 ? loss * p * p : loss, params.focal > 0 ? slope * p * p + loss * 2 * p * by_logit : slope};
}

YOLORT_INLINE Dual input_of(const Logits& logits, int entry) {
  Dual input(logits[entry]);
  for (int i = 0; i < Dual::kInputs; ++i) input.by[i] = i == entry;
  return input;
}

// Early in training, pulls a box that is assigned to nothing towards its anchor.
YOLORT_INLINE float add_prior(const LossParams& params, const Logits& logits, const Gradient& gradient) {
  float loss = 0;
  for (int entry = 0; entry < 4; ++entry) {
    Dual input(logits[entry]);
    input.by[0] = 1;
    const Dual term = squared(entry < 2 ? logistic(input) - 0.5f : log_size(input, logits.coding));
    loss += term.value * params.prior_weight / 2;
    gradient.set(logits, entry, term.by[0] * params.prior_weight / 2);
  }
  return loss;
}

YOLORT_INLINE Dual probability_error(const Dual& logit, const Dual& target, bool cross_entropy) {
  return cross_entropy ? softplus(logit) - logit * target : squared(logistic(logit) - target) * 0.5f;
}

// The loss of a box that is assigned to truth t. Writes the gradient of the entries that it uses.
class AssignedBox {
 public:
  YOLORT_INLINE AssignedBox(const Heads& heads, const LossProblem& problem, const Assignment& assignment,
                            const Logits& logits, const Gradient& gradient, int box)
      : heads_(heads),
        params_(problem.params),
        assignment_(assignment),
        logits_(logits),
        gradient_(gradient),
        truth_(assignment.truths[assignment.owner_of(box)]),
        box_(box),
        truth_count_(problem.truth_count) {}

  YOLORT_INLINE LossTerms terms() const {
    LossTerms terms{0, 0, class_term()};
    Dual total;
    if (kind_of(truth_, heads_) == TruthKind::kBox) {
      const DualBox predicted = decoded();
      const Dual box = box_term(predicted), objectness = object_term(predicted);
      terms.box = box.value, terms.objectness = objectness.value;
      total = box + objectness;
    }
    for (int entry = 0; entry < Dual::kInputs; ++entry) gradient_.set(logits_, entry, total.by[entry]);
    return terms;
  }

 private:
  YOLORT_INLINE const Head& head() const { return heads_.head[logits_.values.head]; }
  YOLORT_INLINE int column() const { return logits_.values.cell % head().columns; }
  YOLORT_INLINE int row() const { return logits_.values.cell / head().columns; }
  YOLORT_INLINE float anchor(int axis) const { return head().anchor[logits_.values.anchor][axis]; }
  YOLORT_INLINE Dual log_side(int axis) const { return log_size(input_of(logits_, 2 + axis), logits_.coding); }

  YOLORT_INLINE DualBox decoded() const {
    return {centre_of(input_of(logits_, 0), column(), head().scale_xy) * head().cell_width,
            centre_of(input_of(logits_, 1), row(), head().scale_xy) * head().cell_height,
            size_of(log_side(0)) * anchor(0), size_of(log_side(1)) * anchor(1)};
  }

  YOLORT_INLINE Dual centre_error(int axis, float offset) const {
    const float target = clamped((offset + (head().scale_xy - 1) / 2) / head().scale_xy, 0.f, 1.f);
    return probability_error(input_of(logits_, axis), target, params_.xy_bce > 0);
  }

  YOLORT_INLINE Dual box_term(const DualBox& predicted) const {
    const float width = truth_.width * heads_.width, height = truth_.height * heads_.height;
    const float by_size = params_.size_weighting > 0 ? 2 - truth_.width * truth_.height : 1;
    const float weight = params_.box_weight * truth_.weight * by_size;
    if (params_.ciou > 0) return (1.f - complete_iou(predicted, box_of(truth_, heads_), width / height)) * weight;
    const Dual centre =
        centre_error(0, truth_.x * head().columns - column()) + centre_error(1, truth_.y * head().rows - row());
    const Dual size = squared(log_side(0) - logf(width / anchor(0))) + squared(log_side(1) - logf(height / anchor(1)));
    return (centre + size * 0.5f) * weight;
  }

  YOLORT_INLINE Dual object_term(const DualBox& predicted) const {
    Dual target = params_.rescore_own > 0 ? iou(predicted, box_of(truth_, heads_)).value : 1;
    if (params_.rescore_best > 0) {  // YAD2K lets the gradient through this one
      target = 0;
      for (int t = 0; t < truth_count_; ++t) {
        if (!is_visible(heads_, params_, assignment_, t, logits_.values.head)) continue;
        target = larger(iou(predicted, box_of(assignment_.truths[t], heads_)), target);
      }
    }
    const Dual logit = input_of(logits_, 4);
    const Dual error =
        probability_error(logit, target, params_.object_bce > 0) * (params_.object_weight * truth_.weight);
    return params_.focal > 0 ? error * squared(target - logistic(logit)) : error;
  }

  YOLORT_INLINE float smoothed(bool on, int classes) const {
    return on * (1 - params_.label_smoothing) + params_.label_smoothing / classes;
  }

  YOLORT_INLINE float class_term() const {
    const float weight = params_.class_weight * truth_.weight;
    if (!heads_.tree && !head().layout.softmax) return logistic_term(weight);
    float loss = 0;
    for (int k = truth_.label; k >= 0;) {
      const TreeNode node = heads_.tree ? tree_node(heads_, k) : TreeNode{-1, 0, heads_.classes, -1};
      loss += softmax_term(node.group_begin, node.group_end, k, weight);
      k = node.parent;
    }
    return loss;
  }

  YOLORT_INLINE float softmax_term(int begin, int end, int label, float weight) const {
    const Softmax softmax = softmax_of(ClassLogits{logits_}, begin, end);
    const float log_sum = logf(softmax.sum);
    const bool squares = params_.class_squared > 0;
    float loss = 0, mean_error = 0;
    for (int k = begin; k < end; ++k) {
      const float shifted = logits_[kFirstClass + k] - softmax.shift, p = exponential(shifted) / softmax.sum;
      const float target = smoothed(k == label, end - begin);
      loss += squares ? (p - target) * (p - target) / 2 : target * (log_sum - shifted);
      mean_error += p * (p - target);
    }
    for (int k = begin; gradient_.data && k < end; ++k) {
      const float p = exponential(logits_[kFirstClass + k] - softmax.shift) / softmax.sum;
      const float error = p - smoothed(k == label, end - begin);
      gradient_.set(logits_, kFirstClass + k, weight * (squares ? p * (error - mean_error) : error));
    }
    return weight * loss;
  }

  // With the original rule, the classes of the truths that were overwritten here stay on.
  YOLORT_INLINE float logistic_term(float weight) const {
    int sharing = 0;
    for (int t = 0; !(params_.move_collisions > 0) && t < truth_count_; ++t) sharing += assignment_.claimed[t] == box_;
    float loss = 0;
    for (int k = 0; k < heads_.classes; ++k) {
      bool on = k == truth_.label;
      for (int t = 0; sharing > 1 && t < truth_count_; ++t) {
        on |= assignment_.claimed[t] == box_ && assignment_.truths[t].label == k;
      }
      const float logit = logits_[kFirstClass + k], p = logistic(logit), target = smoothed(on, heads_.classes);
      const bool squares = params_.class_squared > 0;
      loss += squares ? (p - target) * (p - target) / 2 : softplus(logit) - logit * target;
      gradient_.set(logits_, kFirstClass + k, weight * (p - target) * (squares ? p * (1 - p) : 1));
    }
    return weight * loss;
  }

  const Heads& heads_;
  const LossParams& params_;
  const Assignment& assignment_;
  const Logits& logits_;
  const Gradient& gradient_;
  const Truth truth_;
  const int box_, truth_count_;
};

// An image label goes to the box with the highest of these: objectness times the class's probability, then the
// lowest index.
YOLORT_INLINE unsigned long long label_bid(const Heads& heads, int image, int box, int label) {
  const Logits logits(heads, locate(heads, image, box));
  const float score = larger(times_path(heads, ClassLogits{logits}, label, logistic(logits[kObjectness]), 0.f), 0.f);
  return static_cast<unsigned long long>(bits_as<uint32_t>(score)) << 32 | ~static_cast<uint32_t>(box);
}

// What the boxes that answer for nothing learn in one image. Where an object has no box, they may be that object.
struct Background {
  float weight;
  bool prior;

  YOLORT_INLINE Background(const Heads& heads, const LossProblem& problem, const Assignment& assignment) {
    bool boxless = false;
    for (int t = 0; heads.tree && t < problem.truth_count; ++t) {
      boxless |= kind_of(assignment.truths[t], heads) == TruthKind::kImageLabel;
    }
    weight = boxless && !(problem.params.label_negatives > 0) ? 0 : problem.params.noobject_weight;
    prior = !boxless && problem.params.prior_weight > 0;
  }
};

// The box that logits 0 to 3 predict, in input pixels. Sizes are given as log_size.
YOLORT_INLINE Box predicted_box(const Head& head, int anchor, int column, int row, float x, float y, float log_width,
                                float log_height) {
  return from_centre(centre_of(x, column, head.scale_xy) * head.cell_width,
                     centre_of(y, row, head.scale_xy) * head.cell_height, size_of(log_width) * head.anchor[anchor][0],
                     size_of(log_height) * head.anchor[anchor][1]);
}

}  // namespace yolort
