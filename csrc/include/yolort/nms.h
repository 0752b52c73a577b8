// Exact greedy NMS in source pixels. Candidates are taken by falling score, then by box and class. No workspace.
// Rotated boxes overlap by probiou, and come out as the upright boxes around them, unclipped.
#pragma once

#include "yolort/decode.h"

namespace yolort {

// Rows past an image's count are zero, with class -1 and index -1.
struct Detections {
  Box* boxes;        // [batch, capacity]
  float* scores;     // [batch, capacity]
  int32_t* classes;  // [batch, capacity]
  int32_t* counts;   // [batch]
  int32_t* indices;  // [batch, capacity]: the number of the box that each row was kept from. Only rotated boxes need it
  int32_t capacity;
};

namespace cpu {
void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
         Detections detections);
}

namespace cuda {
void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
         Detections detections, Stream stream);
}

}  // namespace yolort
