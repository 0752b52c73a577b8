// Sampling a frame. A YUV tap is rounded to 8-bit RGB before it is blended, so that a YUV frame gives exactly the
// input that its RGB conversion gives.
#pragma once

#include "common/math.h"
#include "yolort/preprocess.h"

namespace yolort {

inline constexpr int kFixedOne = 2048;  // of an eight-bit resize's weights

struct Taps {
  int first, second;
  float weight;  // of the second
};

// With `eight_bit`, the weight is a whole number out of kFixedOne.
YOLORT_INLINE Taps taps(int index, int source_size, int fitted_size, bool eight_bit) {
  const float unclamped = eight_bit ? (index + 0.5) * (static_cast<double>(source_size) / fitted_size) - 0.5
                                    : (index + 0.5f) * (static_cast<float>(source_size) / fitted_size) - 0.5f;
  const float position = larger(unclamped, 0.f);
  const int first = smaller(static_cast<int>(position), source_size - 1);
  const float weight = position - first;
  return {first, smaller(first + 1, source_size - 1), eight_bit ? rintf(weight * kFixedOne) : weight};
}

// The three planes' samples at (x, y), a byte each from the lowest.
YOLORT_INLINE uint32_t samples(const Frame& frame, int x, int y) {
  const auto at = [](const Plane& plane, int column, int row) -> uint32_t {
    return plane.data[row * plane.row_stride + column * plane.pixel_stride];
  };
  const int shift = frame.is_yuv;
  return at(frame.planes[0], x, y) | at(frame.planes[1], x >> shift, y >> shift) << 8 |
         at(frame.planes[2], x >> shift, y >> shift) << 16;
}

YOLORT_INLINE uint32_t yuv_to_rgb(uint32_t yuv, const YuvMatrix& matrix) {
  const int luma = (static_cast<int>(yuv & 255) - matrix.black) * matrix.luma + (1 << 15);
  const int u = static_cast<int>(yuv >> 8 & 255) - 128, v = static_cast<int>(yuv >> 16 & 255) - 128;
  return clamped((luma + matrix.red_v * v) >> 16, 0, 255) |
         clamped((luma + matrix.green_u * u + matrix.green_v * v) >> 16, 0, 255) << 8 |
         clamped((luma + matrix.blue_u * u) >> 16, 0, 255) << 16;
}

// The byte at `shift` of four packed pixels, blended and scaled to [0, 1].
template <bool kEightBit>
YOLORT_INLINE float blend(uint32_t top_left, uint32_t top_right, uint32_t bottom_left, uint32_t bottom_right, int shift,
                          float across, float down) {
  const int a = top_left >> shift & 255, b = top_right >> shift & 255;
  const int c = bottom_left >> shift & 255, d = bottom_right >> shift & 255;
  if constexpr (kEightBit) {  // the bits are dropped where OpenCV drops them, so the levels are its own
    const int right = across, below = down;
    const int top = (a * kFixedOne + (b - a) * right) >> 4, bottom = (c * kFixedOne + (d - c) * right) >> 4;
    return ((((kFixedOne - below) * top >> 16) + (below * bottom >> 16) + 2) >> 2) * (1.f / 255);
  } else {
    const float top = a + (b - a) * across, bottom = c + (d - c) * across;
    return (top + (bottom - top) * down) * (1.f / 255);
  }
}

}  // namespace yolort
