// Training's changes to an image's pixels, on the CPU. Images are contiguous [height, width, 3] RGB bytes.
#pragma once

#include "yolort/types.h"

namespace yolort {

template <class Byte>
struct RgbImage {
  Byte* data;
  int64_t width, height;
};

// Moves the coordinate p to scale * p + offset, where the first pixel spans 0 to 1. A negative scale mirrors.
struct AxisMap {
  double scale, offset;
};

struct ColourChange {
  float hue;                   // added, in turns
  float saturation, exposure;  // factors for HSV's saturation and value, which stop at their maximum
};

namespace cpu {
// Bilinear. The source is surrounded by the grey level `fill`.
void warp(RgbImage<const uint8_t> source, AxisMap x, AxisMap y, uint8_t fill, RgbImage<uint8_t> target);

void recolour(const uint8_t* source, int64_t pixels, ColourChange change, uint8_t* target);

// share * first + (1 - share) * second, for a share from 0 to 1.
void blend(const uint8_t* first, const uint8_t* second, int64_t bytes, float share, uint8_t* target);
}  // namespace cpu

}  // namespace yolort
