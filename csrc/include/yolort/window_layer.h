// The cuda backend's own layers, each with its epilogue in the same launch. They read and write channels-last fp16
// views, so a concatenation or a slice needs no copy. Sums are fp32. No workspace.
#pragma once

#include "yolort/epilogue.h"

namespace yolort {

enum class WindowKind : int32_t { kConvolution, kDepthwise, kMaxPool, kUpsample };
inline constexpr const char* kWindowKindNames[] = {"convolution", "depthwise", "max_pool", "upsample"};

inline constexpr int kPack = 8;          // the channels in 16 bytes. The input and the residual come in whole packs
inline constexpr int kWeightBlock = 32;  // a convolution's weights are padded to multiples of this, both ways
inline constexpr int kMaxLayerElements = 1 << 30;  // of a tensor, so that 32 bits index it
inline constexpr int kMaxLayerDepth = 1 << 16;     // of a convolution: window taps times input channels

// A convolution's weights are a matrix of output channels by (window row, window column, input channel), in the order
// that a warp reads them: [outputs / 32, depth / 32, 4, 8, 4, kPack] holds, at [b, s, j, g, t], the depths from
// 32 s + 8 t of the output channel 32 b + 8 (g / 2) + 2 j + g % 2.
// A depthwise convolution's weights are [window rows, window columns, channels].
struct WindowLayer {
  WindowKind kind;
  Window window;  // an upsample has only its factor, as the stride
  Pixels input;
  int32_t input_channels, input_rows, input_columns;
  int32_t rows, columns;  // of the output
  const void* weights;
  Epilogue epilogue;
};

namespace cuda {
int tensor_core_multiprocessors();  // of the current GPU; 0 if the kernels were built for it without tensor cores
void convolution(const WindowLayer& layer, Stream stream);
void channelwise(const WindowLayer& layer, Stream stream);  // every other kind
}  // namespace cuda

}  // namespace yolort
