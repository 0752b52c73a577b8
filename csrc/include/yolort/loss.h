// What both losses take and give. Each gives the same bits on every run.
#pragma once

#include "yolort/heads.h"

namespace yolort {

// Centre and size are fractions of the input. A label of -1 pads. With a class tree, a width and height of -1 say
// that the class is somewhere in the image.
struct Truth {
  float label, x, y, width, height, weight;
};

struct LossTerms {
  float box, objectness, classes;
};

struct TruthCounts {
  int32_t moved, lost, invalid;
};

// The heads must be joined tensors. `Params` are all floats, so that they travel as one array.
template <class Params>
struct LossProblemOf {
  Params params;
  const Truth* truths;  // [batch, truth_count]
  int32_t truth_count;
  LossTerms* terms;     // [batch]
  TruthCounts* counts;  // [batch]
  // float32, dense and shaped like the heads: the gradient of scale[b] * (the sum of image b's terms). Optional.
  HeadTensor gradient[kMaxHeads];
  const float* scale;  // [batch], or null for ones
  void* workspace;
};

inline constexpr int kMaxTruths = 1 << 24;
inline constexpr int kLossBlock = 256;

inline int64_t loss_blocks(int64_t boxes) { return (boxes + kLossBlock - 1) / kLossBlock; }

}  // namespace yolort
