// One box's values, read in place from its head.
#pragma once

#include "common/math.h"
#include "yolort/heads.h"

namespace yolort {

YOLORT_INLINE int cells(const Head& head) { return head.rows * head.columns; }

YOLORT_INLINE int64_t offset_of(const HeadTensor& tensor, int image, int channel, int cell) {
  return image * tensor.image_stride + channel * tensor.channel_stride + cell * tensor.cell_stride;
}

YOLORT_INLINE int head_of(const Heads& heads, int box) {
  int h = 0;
  while (h + 1 < heads.count && box >= heads.head[h + 1].first_box) ++h;
  return h;
}

// One branch of one box. The head's `Layout` says what each value means.
struct Values {
  const void* data;
  int64_t stride;
  bool half;

  YOLORT_INLINE float operator[](int i) const {
    return half ? to_float(static_cast<const Half*>(data)[i * stride]) : static_cast<const float*>(data)[i * stride];
  }
};

// One box of one image.
struct Prediction {
  const Heads& heads;
  int image, head, anchor, cell;

  YOLORT_INLINE Values branch(Branch which) const {
    const BranchTensor& tensor = heads.head[head].branch[which];
    const bool half = heads.dtype == DType::kFloat16;
    const int64_t offset = image * tensor.image_stride + anchor * tensor.anchor_stride + cell * tensor.cell_stride;
    return {static_cast<const char*>(tensor.data) + offset * (half ? 2 : 4), tensor.channel_stride, half};
  }
};

YOLORT_INLINE Prediction locate(const Heads& heads, int image, int box) {
  const int h = head_of(heads, box), within = box - heads.head[h].first_box;
  return {heads, image, h, within / cells(heads.head[h]), within % cells(heads.head[h])};
}

// The probability of a class in [begin, end) is e^(logit - shift) / sum.
struct Softmax {
  float shift, sum;
};

template <class ByClass>
YOLORT_INLINE Softmax softmax_of(const ByClass& logits, int begin, int end) {
  Softmax softmax{-INFINITY, 0};
  for (int k = begin; k < end; ++k) softmax.shift = larger(logits[k], softmax.shift);
  for (int k = begin; k < end; ++k) softmax.sum += exponential(logits[k] - softmax.shift);
  return softmax;
}

// Whatever the table holds, walks stay in bounds and end: TensorRT times plugins on arbitrary inputs.
YOLORT_INLINE TreeNode tree_node(const Heads& heads, int k) {
  const TreeNode node = heads.tree[k];
  const int end = clamped(node.group_end, k + 1, heads.classes);
  return {smaller(node.parent, k - 1), clamped(node.group_begin, 0, k), end,
          node.first_child > k && node.first_child < heads.classes ? node.first_child : -1};
}

// `score` times the probabilities on the path from class k up to its root. It stops early at or below `floor`.
template <class ByClass>
YOLORT_INLINE float times_path(const Heads& heads, const ByClass& logits, int k, float score, float floor) {
  while (k >= 0 && score > floor) {
    const TreeNode node = tree_node(heads, k);
    const float own = logits[k];
    float odds = 0;  // one over the softmax. Unrolled, the loop would cost NMS more registers than it has
#pragma unroll 1
    for (int sibling = node.group_begin; sibling < node.group_end; ++sibling)
      odds += exponential(logits[sibling] - own);
    score /= odds;
    k = node.parent;
  }
  return score;
}

}  // namespace yolort
