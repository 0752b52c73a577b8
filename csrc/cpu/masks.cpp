#include "yolort/masks.h"

#include <utility>
#include <vector>

#include "common/mask_sampling.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

// The logits of `count` neighbouring prototype pixels.
YOLORT_VECTORISED void find_logits(const MaskProblem& problem, const float* __restrict coefficients, int image, int row,
                                   int first, int count, float* __restrict logits) {
  constexpr int kLanes = 8;
  const HeadTensor tensor = problem.prototypes;
  if (problem.dtype == DType::kFloat16) {
    for (int i = 0; i < count; ++i) logits[i] = mask_logit<Half>(tensor, coefficients, image, row, first + i);
  } else if (tensor.channel_stride != 1 || tensor.channels % kLanes) {
    for (int i = 0; i < count; ++i) logits[i] = mask_logit<float>(tensor, coefficients, image, row, first + i);
  } else {  // as yolort's own kernels write them
    using Lanes = float __attribute__((vector_size(4 * kLanes), aligned(4)));
    const float* values = static_cast<const float*>(tensor.data) + image * tensor.image_stride +
                          (int64_t{row} * tensor.columns + first) * tensor.cell_stride;
    for (int i = 0; i < count; ++i, values += tensor.cell_stride) {
      Lanes sums = {};
      for (int k = 0; k < tensor.channels; k += kLanes) {
        sums += *reinterpret_cast<const Lanes*>(coefficients + k) * *reinterpret_cast<const Lanes*>(values + k);
      }
      logits[i] = ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
    }
  }
}

// `flags` has a byte a pixel, and is zero from `width` to a multiple of 8.
YOLORT_VECTORISED void write_line(const float* __restrict upper, const float* __restrict lower, float down, int width,
                                  uint8_t* __restrict flags, uint8_t* __restrict bits) {
  constexpr uint64_t kGatherLowBits = 0x0102040810204080;  // moves bit 0 of byte i to bit 56 + i
  for (int x = 0; x < width; ++x) flags[x] = between(upper[x], lower[x], down) > 0;
  for (int x = 0; x < width; x += 8) {
    uint64_t eight;
    memcpy(&eight, flags + x, sizeof(eight));
    bits[x / 8] = eight * kGatherLowBits >> 56;
  }
}

// Each line of logits is widened to the source's columns once, and serves every source line that reads it.
void write_mask(const MaskProblem& problem, int image, const float* coefficients, const MaskWindow& window,
                uint8_t* bits) {
  const Geometry& geometry = problem.geometry[image];
  std::vector<Taps> columns(window.width);
  int first = problem.prototypes.columns, last = 0;
  for (int x = 0; x < window.width; ++x) {
    columns[x] = column_taps(problem, geometry, window.left + x);
    first = smaller(first, columns[x].first);
    last = larger(last, columns[x].second);
  }
  std::vector<float> logits(problem.prototypes.columns);
  std::vector<float> lines[2] = {std::vector<float>(window.width), std::vector<float>(window.width)};
  int held[2] = {-1, -1};  // neighbouring lines differ in parity
  const auto widened = [&](int row) {
    float* line = lines[row & 1].data();
    if (std::exchange(held[row & 1], row) == row) return line;
    find_logits(problem, coefficients, image, row, first, last - first + 1, logits.data() + first);
    for (int x = 0; x < window.width; ++x) {
      line[x] = between(logits[columns[x].first], logits[columns[x].second], columns[x].weight);
    }
    return line;
  };
  std::vector<uint8_t> flags(8 * window.line_bytes());
  for (int y = 0; y < window.height; ++y, bits += window.line_bytes()) {
    const Taps rows = row_taps(problem, geometry, window.top + y);
    write_line(widened(rows.first), widened(rows.second), rows.weight, window.width, flags.data(), bits);
  }
}

}  // namespace

void masks(const MaskProblem& problem) {
  for (int64_t image = 0; image < problem.batch; ++image) {
    place_masks(problem, image);
    const int32_t* offsets = problem.offsets + image * (problem.rows + 1);
    for (int row = 0; row < problem.rows && fits(problem, offsets[row + 1]); ++row) {
      if (offsets[row + 1] == offsets[row]) continue;
      const int64_t at = image * problem.rows + row;
      write_mask(problem, image, problem.coefficients + at * problem.prototypes.channels, MaskWindow(problem.boxes[at]),
                 problem.bits + image * problem.capacity + offsets[row]);
    }
  }
}

}  // namespace yolort::cpu
