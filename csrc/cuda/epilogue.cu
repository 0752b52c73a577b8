// One thread for each 16 bytes, or for each element where the channels do not divide into 16 bytes.
#include "cuda/epilogue.cuh"
#include "cuda/launch.cuh"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, int kWidth>
__global__ void epilogue_kernel(Pixels input, const __grid_constant__ Epilogue epilogue) {
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t packs_a_pixel = epilogue.channels / kWidth;
  const uint32_t pixel = thread / packs_a_pixel;
  const int channel = thread % packs_a_pixel * kWidth;
  if (pixel >= epilogue.pixels) return;
  const Pack<T, kWidth> pack = pack_at<T, kWidth>(input, pixel, channel);
  float values[kWidth];
  load_bias(epilogue, channel, values);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] += to_float(pack.value[i]);
  finish<T>(epilogue, pixel, channel, values);
}

template <class T>
void launch_epilogue(Pixels values, const Epilogue& epilogue, Stream stream) {
  constexpr int kWide = 16 / sizeof(T);
  const bool wide =
      epilogue.channels % kWide == 0 && holds_packs<T>(values, kWide) && holds_packs<T>(epilogue.residual, kWide);
  const int64_t threads = epilogue.pixels * (epilogue.channels / (wide ? kWide : 1));
  require(threads <= UINT32_MAX - kThreads, "the tensor is too large: use a smaller batch");
  launch(wide ? epilogue_kernel<T, kWide> : epilogue_kernel<T, 1>, blocks_for(threads, kThreads), kThreads, stream,
         values, epilogue);
}

}  // namespace

void epilogue(Pixels values, const Epilogue& epilogue, Stream stream) {
  if (epilogue.dtype == DType::kFloat16) return launch_epilogue<Half>(values, epilogue, stream);
  launch_epilogue<float>(values, epilogue, stream);
}

}  // namespace yolort::cuda
