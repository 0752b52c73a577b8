// The extra branch of each box that NMS kept, decoded. No workspace.
#pragma once

#include "yolort/heads.h"

namespace yolort {

// A row is a mask's coefficients as they are; or each keypoint's x and y in source pixels, clipped, and its confidence;
// or a rotated box's centre, width, height and angle in source pixels. It is zero where its index is no box's.
struct Gathering {
  const int32_t* indices;    // [batch, capacity], from NMS
  const Geometry* geometry;  // [batch]
  float* rows;               // [batch, capacity, width]
  int32_t capacity, width;
};

inline int gathered_width(const Extra& extra) {
  if (extra.kind == ExtraKind::kKeypoints) return extra.channels / (2 + extra.logistic) * 3;
  return extra.kind == ExtraKind::kAngle ? 5 : extra.channels;
}

namespace cpu {
void gather(const Heads& heads, const Gathering& gathering);
}

namespace cuda {
void gather(const Heads& heads, const Gathering& gathering, Stream stream);
}

}  // namespace yolort
