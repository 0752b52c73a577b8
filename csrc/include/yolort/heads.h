// The network's raw outputs, as decode, NMS and the loss read them.
#pragma once

#include <vector>

#include "yolort/types.h"

namespace yolort {

inline constexpr int kMaxHeads = 6;
inline constexpr int kMaxAnchors = 16;
inline constexpr int kMaxBins = 64;

enum class HeadKind : int32_t {
  kYolo,
  kYoloNewCoords,
  kRegion,
  kRegionLogistic,
  kBoxes,  // already decoded: corners in input pixels, then objectness and scores as probabilities
  kYoloV5,
  kYoloX,
  kDistances,  // YOLOv8 and later: no anchors and no objectness
};

// How a box's entries give its corners. "Offset" is the centre's place in its cell, after any logistic.
enum class BoxCoding : int32_t {
  kExponential,  // offset; size = e^t * anchor
  kSquared,      // offset; size = (2 * logistic(t))^2 * anchor
  kFree,         // the offset as it is, with no logistic; size = e^t cells
  kDistances,    // from the cell's centre to the left, top, right and bottom, in cells: a value each, or `bins` logits
  kCorners,
};

// What a kind of head means. `layout_of` in csrc/common/heads.cpp is the one table of them.
struct Layout {
  BoxCoding coding;
  bool activated;  // the network has applied the logistics itself
  bool softmax;    // the classes share one
  bool anchors_in_cells;
  bool has_objectness;
  int32_t bins;         // entries for each of a box's four numbers
  int32_t first_class;  // a box's entries are its four numbers, its objectness if it has one, and its classes
};

// Where a head with objectness has it, and its first class. Only such heads have a class tree or a loss.
inline constexpr int kObjectness = 4, kFirstClass = 5;

struct TreeNode {
  int32_t parent, group_begin, group_end, first_child;
};

// What stays the same from call to call. Anchors are (width, height) pairs, head after head: in grid cells for
// region heads and in input pixels for the others.
struct HeadSpec {
  int32_t classes = 0, width = 0, height = 0;
  std::vector<int32_t> kinds, anchor_counts;
  std::vector<float> anchors, scales;

  void validate() const;
};

// A [batch, channels, rows, columns] tensor whose cells are evenly spaced: NCHW or NHWC. Strides count elements.
struct HeadTensor {
  void* data;
  int64_t image_stride, channel_stride, cell_stride;
  int32_t channels, rows, columns;
};

struct Head {
  HeadTensor tensor;
  Layout layout;
  int32_t anchors;
  int32_t first_box;  // boxes are numbered by head, then anchor, then row, then column
  float scale_xy;
  float cell_width, cell_height;  // in input pixels
  float anchor[kMaxAnchors][2];   // likewise
};

// Passed to kernels by value.
struct Heads {
  Head head[kMaxHeads];
  const TreeNode* tree;  // [classes], or null
  DType dtype;
  int32_t count, batch, classes, boxes, width, height;
};

// Whether the loss knows every head's layout.
bool has_loss(const Heads& heads);

// Throws std::invalid_argument unless the tensors fit the spec.
Heads bind_heads(const HeadSpec& spec, const std::vector<HeadTensor>& tensors, DType dtype, int64_t batch,
                 const TreeNode* tree);

}  // namespace yolort
