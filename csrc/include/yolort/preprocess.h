// uint8 frames of any size and stride to the network's input: half-pixel bilinear. No workspace.
#pragma once

#include "yolort/types.h"

namespace yolort {

struct Plane {
  const uint8_t* data;
  int64_t row_stride, pixel_stride;
};

// Y'CbCr to R'G'B' in 16.16 fixed point.
struct YuvMatrix {
  int32_t black, luma, red_v, green_u, green_v, blue_u;
};

// Where a frame lands in the input.
struct Placement {
  bool letterbox;                 // keep its shape. Otherwise it is stretched, and the rest do not matter
  bool corner;                    // at the top left. Otherwise in the centre, with an odd pixel to the right or below
  bool round_nearest;             // its size is rounded half to even. Otherwise down
  bool one_ratio;                 // boxes go back by the unrounded ratio. Otherwise by each side's own
  int32_t fit_width, fit_height;  // the size that it is fitted into, if the input has less padding. Otherwise 0
};

// The values that the network wants: level * gain + bias for each of its channels, with levels from 0 to 1.
struct PixelFormat {
  float fill;  // the level around a letterboxed frame
  float gain[3], bias[3];
  int32_t bgr;        // the order of the input's channels. Otherwise RGB
  int32_t eight_bit;  // resize in OpenCV's fixed point, to whole grey levels
};

// One row of the frame table. A zeroed row gives an input of zeros.
struct Frame {
  Plane planes[3];  // R, G and B; or Y, then U and V at half the width and height
  int32_t width, height;
  int32_t is_yuv;
  YuvMatrix matrix;
  int32_t left, top, fitted_width, fitted_height;  // where the image lands in the network's input
  PixelFormat format;
};

inline constexpr int kInterleavedChannels = 8;  // what cuDNN's tensor-core convolutions want

struct NetworkInput {
  void* data;
  DType dtype;
  bool interleaved;  // NHWC, zero-padded to kInterleavedChannels. Otherwise NCHW
  int32_t batch, width, height;
};

// Decides where `frame` lands in the input, and returns the way back.
Geometry place(Frame& frame, int width, int height, Placement placement);

// `red` and `blue` are the luma weights Kr and Kb.
YuvMatrix yuv_matrix(double red, double blue, bool full_range);

namespace cpu {
// The input must be float32 NCHW. Threads may each do one part of its rows.
void preprocess(const Frame* frames, const NetworkInput& input, int part = 0, int parts = 1);
void to_bgr(const Frame& frame, uint8_t* pixels);  // the very pixels that preprocess sees, [height, width, 3]
}  // namespace cpu

namespace cuda {
void preprocess(const Frame* frames, const NetworkInput& input, Stream stream);
}

}  // namespace yolort
