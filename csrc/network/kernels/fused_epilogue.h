// The usual epilogue of a convolution, done while its sums are still in registers: activation, residual and store. The
// stores then drain during the next sums. epilogue.h has the general form.
#pragma once

#include "network/kernels/activations.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Element>
struct FusedEpilogue {
  Element* output = nullptr;  // null where the epilogue is not fused
  int64_t pitch = 0;
  const Element* residual = nullptr;
  int64_t residual_pitch = 0;
  Activation activation = {};
  bool residual_first = false;  // it is added before the activation

  // Each of these is compiled into every microkernel, so they are few.
  static bool has(ActivationKind kind) {
    return kind == ActivationKind::kLinear || kind == ActivationKind::kLeaky || kind == ActivationKind::kSwish;
  }

  YOLORT_ALWAYS_INLINE void advance(int64_t pixels, int channels) {
    if (output) output += pixels * pitch + channels;
    if (residual) residual += pixels * residual_pitch + channels;
  }

  YOLORT_ALWAYS_INLINE FusedEpilogue from(int64_t pixel, int channel) const {
    FusedEpilogue moved = *this;
    moved.advance(pixel, channel);
    return moved;
  }

  // `values` are the first channels of `kPixels` neighbouring pixels, of which the first `count` exist.
  template <int kPixels, int kVectors>
  YOLORT_ALWAYS_INLINE void finish(Vector (&values)[kPixels][kVectors], int count = kPixels) const {
    if (residual_first) add_residual(values, count);
    if (activation.kind == ActivationKind::kLeaky) {
      each(values, [slope = splat(activation.slope)](Vector x) { return leaky(x, slope); });
    } else if (activation.kind == ActivationKind::kSwish) {
      each(values, [](Vector x) { return swish<std::is_same_v<Element, float>>(x); });
    }
    if (residual && !residual_first) add_residual(values, count);
    Element* to = output;
    YOLORT_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel, to += pitch) {
      if (pixel >= count) break;
      YOLORT_UNROLL
      for (int v = 0; v + 1 < kVectors; v += 2) store(to + v * kLanes, values[pixel][v], values[pixel][v + 1]);
      if constexpr (kVectors % 2) store(to + (kVectors - 1) * kLanes, values[pixel][kVectors - 1]);
    }
  }

 private:
  template <int kPixels, int kVectors>
  YOLORT_ALWAYS_INLINE void add_residual(Vector (&values)[kPixels][kVectors], int count) const {
    const Element* from = residual;
    YOLORT_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel, from += residual_pitch) {
      if (pixel >= count) break;
      YOLORT_UNROLL
      for (int v = 0; v < kVectors; ++v) values[pixel][v] += load(from + v * kLanes);
    }
  }

  template <int kPixels, int kVectors, class Activate>
  static YOLORT_ALWAYS_INLINE void each(Vector (&values)[kPixels][kVectors], Activate activate) {
    YOLORT_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      YOLORT_UNROLL
      for (int v = 0; v < kVectors; ++v) values[pixel][v] = activate(values[pixel][v]);
    }
  }
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
