// What both losses know of truths, and of predicted boxes with their derivatives.
#pragma once

#include "common/boxes.h"
#include "common/dual.h"
#include "yolort/loss.h"

namespace yolort {

// Logits are clamped for their value and keep their gradient, so any finite input gives a finite loss that pulls back.
inline constexpr float kLargestLogit = 1e4f, kLargestLogSize = 20;

enum class TruthKind { kPadding, kInvalid, kBox, kImageLabel };

YOLORT_INLINE TruthKind kind_of(const Truth& truth, const Heads& heads) {
  const auto within = [](float value, float low, float high) { return value >= low && value <= high; };
  if (truth.label == -1) return TruthKind::kPadding;
  if (!within(truth.label, 0, heads.classes - 1) || truth.label != floorf(truth.label) ||
      !within(truth.weight, 0, 1e6f)) {
    return TruthKind::kInvalid;
  }
  if (heads.tree && truth.width == -1 && truth.height == -1) return TruthKind::kImageLabel;
  const bool valid = within(truth.x, 0, 1) && within(truth.y, 0, 1) && within(truth.width, 1e-6f, 1.001f) &&
                     within(truth.height, 1e-6f, 1.001f);
  return valid ? TruthKind::kBox : TruthKind::kInvalid;
}

YOLORT_INLINE Box box_of(const Truth& truth, const Heads& heads) {
  return from_centre(truth.x * heads.width, truth.y * heads.height, truth.width * heads.width,
                     truth.height * heads.height);
}

// ln(size / anchor).
template <class T>
YOLORT_INLINE T log_size(T logit, BoxCoding coding) {
  return coding == BoxCoding::kSquared ? (0.69314718f - softplus(0.f - logit)) * 2.f : logit;
}

// The centre along one axis, in cells; and the size, in anchors.
template <class T>
YOLORT_INLINE T centre_of(T logit, int cell, float scale_xy) {
  return logistic(logit) * scale_xy + (cell - (scale_xy - 1) / 2);
}

template <class T>
YOLORT_INLINE T size_of(T log_size) {
  return exponential(smaller(T(kLargestLogSize), larger(T(-kLargestLogSize), log_size)));
}

struct DualBox {
  Dual x, y, width, height;
};

// How far two spans overlap, or with `hull` how far they reach together.
YOLORT_INLINE Dual span(const Dual& centre, const Dual& size, float low, float high, bool hull) {
  const Dual start = centre - size * 0.5f, end = centre + size * 0.5f;
  if (hull) return larger(end, Dual(high)) - smaller(start, Dual(low));
  return larger(smaller(end, Dual(high)) - larger(start, Dual(low)), Dual(0));
}

YOLORT_INLINE Dual iou(const DualBox& a, const Box& b) {
  const Dual overlap = span(a.x, a.width, b.left, b.right, false) * span(a.y, a.height, b.top, b.bottom, false);
  return overlap / (a.width * a.height + area(b) - overlap);
}

// Complete IoU (Zheng et al., 2020), with the weight of its aspect term held constant.
YOLORT_INLINE Dual complete_iou(const DualBox& a, const Box& b, float aspect) {
  const Dual overlap = iou(a, b);
  const Dual distance = squared(a.x - (b.left + b.right) / 2) + squared(a.y - (b.top + b.bottom) / 2);
  const Dual diagonal =
      squared(span(a.x, a.width, b.left, b.right, true)) + squared(span(a.y, a.height, b.top, b.bottom, true));
  const Dual shape = squared(arctangent(a.width / a.height) - atanf(aspect)) * 0.40528473f;  // 4 / pi^2
  return overlap - distance / diagonal - shape * (shape.value / (1 - overlap.value + shape.value + 1e-6f));
}

}  // namespace yolort
