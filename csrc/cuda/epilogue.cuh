// The epilogue on some neighbouring channels of one pixel, for every kernel that ends in it.
#pragma once

#include <cuda_runtime.h>

#include "common/math.h"
#include "yolort/epilogue.h"

namespace yolort::cuda {

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T value[kWidth];
};

template <class T>
__device__ __forceinline__ T* element_at(Pixels tensor, int64_t pixel, int channel) {
  return static_cast<T*>(tensor.data) + pixel * tensor.pitch + channel;
}

template <class T, int kWidth>
__device__ __forceinline__ Pack<T, kWidth>& pack_at(Pixels tensor, int64_t pixel, int channel) {
  return *reinterpret_cast<Pack<T, kWidth>*>(element_at<T>(tensor, pixel, channel));
}

// Whether every pack of `width` channels that a tensor has, or that an output takes, is whole and aligned.
template <class T>
YOLORT_INLINE bool holds_packs(Pixels tensor, int width) {
  return reinterpret_cast<uintptr_t>(tensor.data) % (width * sizeof(T)) == 0 && tensor.pitch % width == 0;
}

template <class T>
YOLORT_INLINE bool holds_packs(const EpilogueOutput& output, int width) {
  return holds_packs<T>(output.pixels, width) && output.first % width == 0 && output.channels % width == 0;
}

template <int kWidth>
__device__ __forceinline__ void activate(float (&values)[kWidth], Activation activation) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  };
  switch (activation.kind) {
    case ActivationKind::kLinear:
      return;
    case ActivationKind::kLeaky:
      return apply([&](float x) { return x > 0 ? x : x * activation.slope; });
    case ActivationKind::kLogistic:
      return apply([](float x) { return __fdividef(1, 1 + __expf(-x)); });
    case ActivationKind::kRelu6:
      return apply([](float x) { return clamped(x, 0.f, 6.f); });
    case ActivationKind::kSwish:
      return apply([](float x) { return __fdividef(x, 1 + __expf(-x)); });
    case ActivationKind::kMish:
      return apply([](float x) {  // tanh(ln(1 + e)) = n / (n + 2)
        const float e = __expf(smaller(x, 20.f)), n = e * (e + 2);
        return x * __fdividef(n, n + 2);
      });
    case ActivationKind::kHardSigmoid:
      return apply([&](float x) { return clamped(x * activation.slope + 0.5f, 0.f, 1.f); });
    case ActivationKind::kHardSwish:
      return apply([](float x) { return x * clamped(x * (1.f / 6) + 0.5f, 0.f, 1.f); });
  }
}

// `values` already have their bias. A residual must hold packs; an output that does not is written value by value.
template <class T, int kWidth>
__device__ __forceinline__ void finish(const Epilogue& epilogue, int64_t pixel, int channel, float (&values)[kWidth]) {
  Pack<T, kWidth> pack;
  if (epilogue.residual.data) pack = pack_at<T, kWidth>(epilogue.residual, pixel, channel);
  activate(values, epilogue.before);
  if (epilogue.residual.data) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] += to_float(pack.value[i]);
  }
  activate(values, epilogue.after);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) store(pack.value[i], values[i]);
#pragma unroll 1
  for (int index = 0; index < kMaxEpilogueOutputs && epilogue.outputs[index].channels; ++index) {
    const EpilogueOutput& output = epilogue.outputs[index];
    const int within = channel - output.first;
    if (holds_packs<T>(output, kWidth)) {
      if (within >= 0 && within < output.channels) pack_at<T, kWidth>(output.pixels, pixel, within) = pack;
      continue;
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (within + i >= 0 && within + i < output.channels)
        *element_at<T>(output.pixels, pixel, within + i) = pack.value[i];
    }
  }
}

// The bias of kWidth channels, or zeros where there is none.
template <int kWidth>
__device__ __forceinline__ void load_bias(const Epilogue& epilogue, int channel, float (&values)[kWidth]) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    values[i] = epilogue.bias && channel + i < epilogue.channels ? epilogue.bias[channel + i] : 0;
  }
}

}  // namespace yolort::cuda
