// What every op's header shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

struct CUstream_st;

namespace yolort {

using Stream = CUstream_st*;  // cudaStream_t, without CUDA's headers

enum class DType : int32_t { kFloat32, kFloat16 };

enum class ActivationKind : int32_t { kLinear, kLeaky, kLogistic, kRelu6, kSwish, kMish, kHardSigmoid, kHardSwish };
inline constexpr const char* kActivationNames[] = {"linear", "leaky", "logistic",     "relu6",
                                                   "swish",  "mish",  "hard_sigmoid", "hard_swish"};

struct Activation {
  ActivationKind kind = ActivationKind::kLinear;
  float slope = 0;  // from 0 to 1: of kLeaky below zero, where 0 makes it a ReLU; and of kHardSigmoid at zero
};

struct Window {
  int rows = 1, columns = 1, stride = 1, dilation = 1;
  int top = 0, left = 0;  // padding. That below and to the right follows from the output's size
};

struct alignas(16) Box {
  float left, top, right, bottom;
};

// How one image's network coordinates map back: source = (network - offset) * scale, clipped to width and height.
struct Geometry {
  float scale_x, scale_y, offset_x, offset_y, width, height;
};

// One image's thresholds. They are read from memory at run time, so they are all floats and any value is safe.
struct Settings {
  float conf;         // keep scores above this
  float iou;          // suppress overlaps above this
  float max_det;      // stop at this many, or at the capacity of the outputs
  float multi_label;  // above 0: every class of a box. Otherwise its best class
  float agnostic;     // above 0: boxes of different classes suppress each other
  float diou_beta;    // above 0: overlap is IoU - (centre distance^2 / diagonal^2)^beta
  float tree_conf;    // descend a class tree while the class's probability is above this
  float tree_subset;  // above 0: no descent; score each class whose own threshold is below 1
};

template <class T>
inline constexpr int64_t kWords = sizeof(T) / 4;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace yolort
