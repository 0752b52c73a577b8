// Depthwise convolution, max pool and upsample: one thread for each pack of channels of each output pixel.
#include "cuda/epilogue.cuh"
#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "yolort/window_layer.h"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = 5;  // taps of a row whose loads are in flight together

using Halves = Pack<Half, kPack>;

template <WindowKind kKind>
__global__ void channelwise_kernel(const __grid_constant__ WindowLayer layer) {
  const Window& window = layer.window;
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x, packs_a_pixel = layer.input_channels / kPack;
  const int pixel = thread / packs_a_pixel, channel = thread % packs_a_pixel * kPack;
  const int column = pixel % layer.columns, row = pixel / layer.columns % layer.rows;
  const int image = pixel / layer.columns / layer.rows;
  const auto input_at = [&](int y, int x) {
    return pack_at<Half, kPack>(layer.input, (image * layer.input_rows + y) * layer.input_columns + x, channel);
  };
  float values[kPack];
  load_bias(layer.epilogue, channel, values);
  follow_previous_kernel();
  if (pixel >= layer.epilogue.pixels) return;

  if constexpr (kKind == WindowKind::kUpsample) {
    const Halves source = input_at(row / window.stride, column / window.stride);
#pragma unroll
    for (int i = 0; i < kPack; ++i) values[i] = to_float(source.value[i]);
  } else {
    constexpr bool kIsPool = kKind == WindowKind::kMaxPool;
    if (kIsPool) {
#pragma unroll
      for (float& value : values) value = -INFINITY;
    }
    for (int down = 0; down < window.rows; ++down) {
      const int y = row * window.stride - window.top + down * window.dilation;
      if (y < 0 || y >= layer.input_rows) continue;
      for (int first = 0; first < window.columns; first += kRun) {
        Halves taps[kRun], weights[kRun];
        bool inside[kRun];
#pragma unroll
        for (int tap = 0; tap < kRun; ++tap) {
          const int across = first + tap, x = column * window.stride - window.left + across * window.dilation;
          inside[tap] = across < window.columns && x >= 0 && x < layer.input_columns;
          if (!inside[tap]) continue;
          taps[tap] = input_at(y, x);
          const int pack = (down * window.columns + across) * packs_a_pixel + channel / kPack;
          if (!kIsPool) weights[tap] = static_cast<const Halves*>(layer.weights)[pack];
        }
#pragma unroll
        for (int tap = 0; tap < kRun; ++tap) {
          if (!inside[tap]) continue;
#pragma unroll
          for (int i = 0; i < kPack; ++i) {
            const float x = to_float(taps[tap].value[i]);
            if (kIsPool) {
              values[i] = x > values[i] || x != x ? x : values[i];  // NaN wins, as in torch
            } else {
              values[i] = fmaf(x, to_float(weights[tap].value[i]), values[i]);
            }
          }
        }
      }
    }
  }
  finish<Half>(layer.epilogue, pixel, channel, values);
}

}  // namespace

void channelwise(const WindowLayer& layer, Stream stream) {
  const auto kernel = layer.kind == WindowKind::kDepthwise ? channelwise_kernel<WindowKind::kDepthwise>
                      : layer.kind == WindowKind::kMaxPool ? channelwise_kernel<WindowKind::kMaxPool>
                                                           : channelwise_kernel<WindowKind::kUpsample>;
  const int64_t threads = layer.epilogue.pixels * (layer.input_channels / kPack);
  launch_overlapped(kernel, blocks_for(threads, kThreads), kThreads, stream, layer);
}

}  // namespace yolort::cuda
