// What follows a convolution, in place and in one pass: values = after(before(values + bias) + residual).
// Only the cuda backend needs it, so it has no CPU kernel. No workspace.
#pragma once

#include "yolort/types.h"

namespace yolort {

struct Epilogue {
  void* values;          // NHWC
  const void* residual;  // the same shape and type, or null
  const float* bias;     // [channels]
  int64_t count;
  int32_t channels;
  DType dtype;
  Activation before, after;
  float before_slope, after_slope;  // for kLeaky; 0 makes it a ReLU
};

namespace cuda {
void epilogue(const Epilogue& epilogue, Stream stream);
}

}  // namespace yolort
