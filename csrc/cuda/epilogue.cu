// One thread for each 16 bytes, or for each element where the channels do not divide into 16 bytes.
#include "common/math.h"
#include "cuda/launch.cuh"
#include "yolort/epilogue.h"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T value[kWidth];
};

__device__ __forceinline__ float activate(float x, Activation activation) {
  switch (activation.kind) {
    case ActivationKind::kLeaky:
      return x > 0 ? x : x * activation.slope;
    case ActivationKind::kLogistic:
      return 1 / (1 + expf(-x));
    case ActivationKind::kRelu6:
      return clamped(x, 0.f, 6.f);
    case ActivationKind::kSwish:
      return x / (1 + expf(-x));
    case ActivationKind::kMish: {  // tanh(ln(1 + e)) = n / (n + 2)
      const float e = expf(smaller(x, 20.f)), n = e * (e + 2);
      return x * (n / (n + 2));
    }
    case ActivationKind::kHardSigmoid:
      return clamped(x * activation.slope + 0.5f, 0.f, 1.f);
    case ActivationKind::kHardSwish:
      return x * clamped(x * (1.f / 6) + 0.5f, 0.f, 1.f);
    default:
      return x;
  }
}

template <class T, int kWidth>
__device__ __forceinline__ Pack<T, kWidth>& pack_at(Pixels tensor, uint32_t pixel, int channel) {
  return *reinterpret_cast<Pack<T, kWidth>*>(static_cast<T*>(tensor.data) + pixel * tensor.pitch + channel);
}

template <class T, int kWidth>
__global__ void epilogue_kernel(const __grid_constant__ Epilogue epilogue) {
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t packs_a_pixel = epilogue.channels / kWidth;
  const uint32_t pixel = thread / packs_a_pixel;
  const int channel = thread % packs_a_pixel * kWidth;
  if (pixel >= epilogue.pixels) return;
  Pack<T, kWidth> values = pack_at<T, kWidth>(epilogue.values, pixel, channel);
  Pack<T, kWidth> residual{};
  if (epilogue.residual.data) residual = pack_at<T, kWidth>(epilogue.residual, pixel, channel);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const float bias = epilogue.bias ? epilogue.bias[channel + i] : 0;
    const float x = activate(to_float(values.value[i]) + bias, epilogue.before);
    store(values.value[i], activate(x + to_float(residual.value[i]), epilogue.after));
  }
#pragma unroll
  for (const EpilogueOutput& output : epilogue.outputs) {
    const int within = channel - output.first;
    if (within >= 0 && within < output.channels) pack_at<T, kWidth>(output.pixels, pixel, within) = values;
  }
}

template <class T>
void launch_epilogue(const Epilogue& epilogue, Stream stream) {
  constexpr int kWide = 16 / sizeof(T);
  const auto is_aligned = [](Pixels tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && tensor.pitch % kWide == 0;
  };
  bool wide = epilogue.channels % kWide == 0 && is_aligned(epilogue.values) && is_aligned(epilogue.residual);
  for (const EpilogueOutput& output : epilogue.outputs) {
    wide = wide && is_aligned(output.pixels) && output.first % kWide == 0 && output.channels % kWide == 0;
  }
  const int64_t threads = epilogue.pixels * (epilogue.channels / (wide ? kWide : 1));
  require(threads <= UINT32_MAX - kThreads, "the tensor is too large: use a smaller batch");
  launch(wide ? epilogue_kernel<T, kWide> : epilogue_kernel<T, 1>, blocks_for(threads, kThreads), kThreads, stream,
         epilogue);
}

}  // namespace

void epilogue(const Epilogue& epilogue, Stream stream) {
  if (epilogue.dtype == DType::kFloat16) return launch_epilogue<Half>(epilogue, stream);
  launch_epilogue<float>(epilogue, stream);
}

}  // namespace yolort::cuda
