// One thread for each pixel of the input. The frames are described in device memory, so a captured graph serves
// frames of any size, format and address.
#include "common/pixels.h"
#include "cuda/launch.cuh"
#include "yolort/preprocess.h"

namespace yolort::cuda {
namespace {

constexpr int kRows = 8;

template <class T>
struct alignas(16) InterleavedPixel {
  T channel[kInterleavedChannels];
};

template <class T>
__global__ void preprocess_kernel(const Frame* __restrict__ frames, NetworkInput input) {
  const int x = blockIdx.x * kWarp + threadIdx.x, y = blockIdx.y * kRows + threadIdx.y;
  if (x >= input.width || y >= input.height) return;
  const Frame frame = frames[blockIdx.z];
  const int column = x - frame.left, row = y - frame.top;
  const PixelFormat& format = frame.format;
  float values[3] = {format.fill, format.fill, format.fill};
  if (column >= 0 && column < frame.fitted_width && row >= 0 && row < frame.fitted_height) {
    const Taps across = taps(column, frame.width, frame.fitted_width, format.eight_bit);
    const Taps down = taps(row, frame.height, frame.fitted_height, format.eight_bit);
    uint32_t corner[4] = {samples(frame, across.first, down.first), samples(frame, across.second, down.first),
                          samples(frame, across.first, down.second), samples(frame, across.second, down.second)};
    if (frame.is_yuv) {
      for (uint32_t& pixel : corner) pixel = yuv_to_rgb(pixel, frame.matrix);
    }
    for (int c = 0; c < 3; ++c) {
      const int shift = 8 * (format.bgr ? 2 - c : c);
      values[c] = format.eight_bit
                      ? blend<true>(corner[0], corner[1], corner[2], corner[3], shift, across.weight, down.weight)
                      : blend<false>(corner[0], corner[1], corner[2], corner[3], shift, across.weight, down.weight);
    }
  }
  for (int c = 0; c < 3; ++c) values[c] = values[c] * format.gain[c] + format.bias[c];
  const int64_t plane = static_cast<int64_t>(input.width) * input.height;
  const int64_t at = static_cast<int64_t>(y) * input.width + x;
  if (input.interleaved) {
    InterleavedPixel<T> pixel{};
    for (int c = 0; c < 3; ++c) store(pixel.channel[c], values[c]);
    static_cast<InterleavedPixel<T>*>(input.data)[blockIdx.z * plane + at] = pixel;
  } else {
    for (int c = 0; c < 3; ++c) store(static_cast<T*>(input.data)[(blockIdx.z * 3 + c) * plane + at], values[c]);
  }
}

}  // namespace

void preprocess(const Frame* frames, const NetworkInput& input, Stream stream) {
  const dim3 grid(blocks_for(input.width, kWarp), blocks_for(input.height, kRows), input.batch);
  launch(input.dtype == DType::kFloat16 ? preprocess_kernel<Half> : preprocess_kernel<float>, grid, dim3(kWarp, kRows),
         stream, frames, input);
}

}  // namespace yolort::cuda
