// Two launches: a thread for each image places its masks, and then a thread writes each byte of them.
#include "common/mask_sampling.h"
#include "cuda/launch.cuh"
#include "yolort/masks.h"

namespace yolort::cuda {
namespace {

constexpr int kThreads = 128, kMostBlocks = 1024;

__global__ void place_kernel(const __grid_constant__ MaskProblem problem) {
  if (threadIdx.x == 0) place_masks(problem, blockIdx.x);
}

// The mask that holds a byte.
__device__ __forceinline__ int row_of(const int32_t* offsets, int rows, int byte) {
  int low = 0, high = rows;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (offsets[middle] <= byte ? low : high) = middle;
  }
  return low;
}

// Eight pixels of one line. In an enlarged mask they read the same few columns of prototypes.
template <class T>
__device__ __forceinline__ unsigned mask_byte(const MaskProblem& problem, int image, int64_t at, int byte) {
  const MaskWindow window(problem.boxes[at]);
  const Geometry geometry = problem.geometry[image];
  const Taps rows = row_taps(problem, geometry, window.top + byte / window.line_bytes());
  const float* coefficients = problem.coefficients + at * problem.prototypes.channels;
  const auto logit = [&](int row, int column) {
    return mask_logit<T>(problem.prototypes, coefficients, image, row, column);
  };
  const int start = byte % window.line_bytes() * 8;
  float upper_left = 0, upper_right = 0, lower_left = 0, lower_right = 0;
  int held = -1;
  unsigned bits = 0;
  for (int bit = 0; bit < 8 && start + bit < window.width; ++bit) {
    const Taps columns = column_taps(problem, geometry, window.left + start + bit);
    if (columns.first != held) {
      const bool is_next = bit > 0 && columns.first == held + 1;
      upper_left = is_next ? upper_right : logit(rows.first, columns.first);
      lower_left = is_next ? lower_right : logit(rows.second, columns.first);
      upper_right = logit(rows.first, columns.second);
      lower_right = logit(rows.second, columns.second);
      held = columns.first;
    }
    const float upper = between(upper_left, upper_right, columns.weight);
    const float lower = between(lower_left, lower_right, columns.weight);
    bits |= static_cast<unsigned>(between(upper, lower, rows.weight) > 0) << bit;
  }
  return bits;
}

template <class T>
__global__ void masks_kernel(const __grid_constant__ MaskProblem problem) {
  const int64_t image = blockIdx.y;
  const int32_t* offsets = problem.offsets + image * (problem.rows + 1);
  const int end = smaller(offsets[problem.rows], problem.capacity);
  for (int64_t byte = blockIdx.x * kThreads + threadIdx.x; byte < end; byte += gridDim.x * kThreads) {
    const int row = row_of(offsets, problem.rows, byte);
    if (!fits(problem, offsets[row + 1])) return;
    problem.bits[image * problem.capacity + byte] =
        mask_byte<T>(problem, image, image * problem.rows + row, byte - offsets[row]);
  }
}

}  // namespace

void masks(const MaskProblem& problem, Stream stream) {
  launch(place_kernel, problem.batch, 32, stream, problem);
  const dim3 grid(smaller<unsigned>(blocks_for(problem.capacity, kThreads), kMostBlocks), problem.batch);
  launch(problem.dtype == DType::kFloat16 ? masks_kernel<Half> : masks_kernel<float>, grid, kThreads, stream, problem);
}

}  // namespace yolort::cuda
