// One box's values, read in place from its head.
#pragma once

#include "common/math.h"
#include "yolort/heads.h"

namespace yolort {

YOLORT_INLINE int cells(const Head& head) { return head.tensor.rows * head.tensor.columns; }

YOLORT_INLINE int64_t offset_of(const HeadTensor& tensor, int image, int channel, int cell) {
  return image * tensor.image_stride + channel * tensor.channel_stride + cell * tensor.cell_stride;
}

YOLORT_INLINE int head_of(const Heads& heads, int box) {
  int h = 0;
  while (h + 1 < heads.count && box >= heads.head[h + 1].first_box) ++h;
  return h;
}

// The head's `Layout` says what each entry is.
struct Prediction {
  const void* data;
  int64_t stride;
  bool half;
  int head, anchor, cell;

  YOLORT_INLINE Prediction(const Heads& heads, int image, int head, int anchor, int cell)
      : half(heads.dtype == DType::kFloat16), head(head), anchor(anchor), cell(cell) {
    const HeadTensor& tensor = heads.head[head].tensor;
    const int64_t offset =
        offset_of(tensor, image, anchor * (heads.head[head].layout.first_class + heads.classes), cell);
    data = static_cast<const char*>(tensor.data) + offset * (half ? 2 : 4);
    stride = tensor.channel_stride;
  }

  YOLORT_INLINE float operator[](int entry) const {
    return half ? to_float(static_cast<const Half*>(data)[entry * stride])
                : static_cast<const float*>(data)[entry * stride];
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

template <class Values>
YOLORT_INLINE Softmax softmax_of(const Values& values, int begin, int end) {
  Softmax softmax{-INFINITY, 0};
  for (int k = begin; k < end; ++k) softmax.shift = larger(values[kFirstClass + k], softmax.shift);
  for (int k = begin; k < end; ++k) softmax.sum += exponential(values[kFirstClass + k] - softmax.shift);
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
template <class Values>
YOLORT_INLINE float times_path(const Heads& heads, const Values& values, int k, float score, float floor) {
  while (k >= 0 && score > floor) {
    const TreeNode node = tree_node(heads, k);
    const float own = values[kFirstClass + k];
    float odds = 0;  // one over the softmax. Unrolled, the loop would cost NMS more registers than it has
#pragma unroll 1
    for (int sibling = node.group_begin; sibling < node.group_end; ++sibling)
      odds += exponential(values[kFirstClass + sibling] - own);
    score /= odds;
    k = node.parent;
  }
  return score;
}

}  // namespace yolort
