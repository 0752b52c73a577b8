// What follows a convolution, in one pass: after(before(values + bias) + residual), written to one or more outputs.
// Only the cuda backend needs it, so it has no CPU kernel. No workspace.
#pragma once

#include "yolort/types.h"

namespace yolort {

inline constexpr int kMaxEpilogueOutputs = 4;

// Some channels of a channels-last tensor.
struct Pixels {
  void* data;
  int64_t pitch;  // elements from one pixel to the next
};

// Takes the result's channels from `first` on. It may be the values themselves, or a part of a concatenation.
struct EpilogueOutput {
  Pixels pixels;
  int32_t first, channels;
};

struct Epilogue {
  Pixels residual;    // its data may be null
  const float* bias;  // [channels], or null
  int64_t pixels;
  int32_t channels;
  DType dtype;
  Activation before, after;
  EpilogueOutput outputs[kMaxEpilogueOutputs];  // the first that has no channels ends them
};

namespace cuda {
void epilogue(Pixels values, const Epilogue& epilogue, Stream stream);
}

}  // namespace yolort
