// The network's raw outputs, as decode, NMS and the loss read them.
#pragma once

#include <vector>

#include "yolort/types.h"

namespace yolort {

inline constexpr int kMaxHeads = 6;
inline constexpr int kMaxAnchors = 16;
inline constexpr int kMaxBins = 64;

// TensorRT engines store these numbers, so a new kind goes at the end.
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

// A head predicts these for each of its boxes. In a joined tensor, each anchor's channels hold them in this order.
enum Branch : int32_t { kBoxBranch, kObjectnessBranch, kClassBranch, kExtraBranch, kBranches };
// The last three are the kinds of extra branch, of which a head has at most one.
inline constexpr const char* kBranchNames[] = {"box", "objectness", "classes", "mask", "keypoints", "angle"};

// TensorRT engines store these numbers too.
enum class ExtraKind : int32_t { kNone, kMask, kKeypoints, kAngle };

// What every head gives for a box besides its place and its scores. yolort/core/heads.py explains each kind.
struct Extra {
  ExtraKind kind = ExtraKind::kNone;
  int32_t channels = 0;
  bool logistic = false;
  float scale = 1, offset = 0;
};

// What a kind of head means.
struct Layout {
  BoxCoding coding;
  bool activated;  // the network has applied the logistics itself
  bool softmax;    // the classes share one
  bool anchors_in_cells;
  bool has_anchors;  // otherwise there is one box a cell, whose anchor is (1, 1)
  bool has_objectness;
  bool has_region_loss;

  // The channels of one branch of one box. `bins` are those of each of the box's four numbers.
  int channels(Branch branch, int bins, int classes, const Extra& extra) const {
    if (branch == kExtraBranch) return extra.channels;
    return branch == kBoxBranch ? 4 * bins : branch == kObjectnessBranch ? has_objectness : classes;
  }
};

struct NamedLayout {
  const char* name;
  Layout layout;
};

// The one table of layouts, by HeadKind. Python reads it as yolort._C.HEAD_LAYOUTS.
const std::vector<NamedLayout>& head_layouts();

struct TreeNode {
  int32_t parent, group_begin, group_end, first_child;
};

// What stays the same from call to call. Anchors are (width, height) pairs, head after head: in grid cells for
// region heads and in input pixels for the others.
struct HeadSpec {
  int32_t classes = 0, width = 0, height = 0;
  std::vector<int32_t> kinds, anchor_counts, bins;
  std::vector<float> anchors, scales;
  std::vector<float> extra_branch;  // the fields of Extra, in order; or nothing

  Extra extra() const;
  void validate() const;
};

// A [batch, channels, rows, columns] tensor whose cells are evenly spaced: NCHW or NHWC. Strides count elements.
struct HeadTensor {
  void* data;
  int64_t image_stride, channel_stride, cell_stride;
  int32_t channels, rows, columns;
};

// One joined tensor; or a tensor for each branch that the head's layout has, in order.
using HeadTensors = std::vector<HeadTensor>;

// Where a branch's values lie. Strides count elements.
struct BranchTensor {
  const void* data;
  int64_t image_stride, anchor_stride, channel_stride, cell_stride;
};

struct Head {
  BranchTensor branch[kBranches];
  Layout layout;
  int32_t rows, columns, anchors, bins;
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
  Extra extra;
  int32_t count, batch, classes, boxes, width, height;
};

// Throws std::invalid_argument unless the tensors fit the spec.
Heads bind_heads(const HeadSpec& spec, const std::vector<HeadTensors>& tensors, DType dtype, int64_t batch,
                 const TreeNode* tree);

}  // namespace yolort
