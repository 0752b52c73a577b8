// Each detection's mask at the source's resolution, inside its box only. No workspace.
//
// A mask's logits are its coefficients times the prototypes. They are enlarged bilinearly, with half-pixel centres, and
// a pixel is set where they are above 0. A box holds the pixels with left <= x < right and top <= y < bottom.
#pragma once

#include "yolort/heads.h"

namespace yolort {

inline constexpr int32_t kEngineMaskBytes = 4 << 20;  // of each image, in a TensorRT engine's output

struct MaskProblem {
  HeadTensor prototypes;
  DType dtype;                // of the prototypes
  int32_t batch, rows;        // `rows` is the capacity of NMS
  int32_t width, height;      // of the network's input
  const float* coefficients;  // [batch, rows, prototypes], from gather
  const Box* boxes;           // [batch, rows], from NMS
  const int32_t* counts;      // [batch]
  const Geometry* geometry;   // [batch]
  // [batch, capacity]: mask after mask and line after line, a bit a pixel from the lowest. Each line starts a byte.
  uint8_t* bits;
  int32_t capacity;
  // [batch, rows + 1]: where each mask starts. One that would end past the capacity is not written, nor any after it.
  int32_t* offsets;
};

namespace cpu {
void masks(const MaskProblem& problem);
}

namespace cuda {
void masks(const MaskProblem& problem, Stream stream);
}

}  // namespace yolort
