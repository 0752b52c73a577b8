// Where a mask lies, and which prototypes each of its pixels reads.
#pragma once

#include "common/pixels.h"
#include "yolort/masks.h"

namespace yolort {

// The pixels in a box.
struct MaskWindow {
  int left, top, width, height;

  YOLORT_INLINE explicit MaskWindow(const Box& box)
      : left(whole(box.left)),
        top(whole(box.top)),
        width(larger(whole(box.right) - left, 0)),
        height(larger(whole(box.bottom) - top, 0)) {}

  YOLORT_INLINE int line_bytes() const { return (width + 7) / 8; }

 private:
  YOLORT_INLINE static int whole(float side) { return ceilf(smaller(larger(side, 0.f), 1e9f)); }
};

// Fills one image's offsets.
YOLORT_INLINE void place_masks(const MaskProblem& problem, int image) {
  int32_t* offsets = problem.offsets + static_cast<int64_t>(image) * (problem.rows + 1);
  const Box* boxes = problem.boxes + static_cast<int64_t>(image) * problem.rows;
  const int count = problem.counts[image];
  int64_t end = offsets[0] = 0;
  for (int row = 0; row < problem.rows; ++row) {
    if (row < count) {
      const MaskWindow window(boxes[row]);
      end = smaller<int64_t>(end + static_cast<int64_t>(window.line_bytes()) * window.height, INT32_MAX);
    }
    offsets[row + 1] = end;
  }
}

// Whether a mask that ends here is written.
YOLORT_INLINE bool fits(const MaskProblem& problem, int32_t end) { return end <= problem.capacity && end < INT32_MAX; }

// Along one axis, for a source pixel. The geometry's `scale` and `offset` take it to the input.
YOLORT_INLINE Taps prototype_taps(int pixel, float scale, float offset, int input_side, int prototype_side) {
  const float unclamped = ((pixel + 0.5f) / scale + offset) * (static_cast<float>(prototype_side) / input_side) - 0.5f;
  const float position = smaller(larger(unclamped, 0.f), prototype_side - 1.f);
  const int first = position;
  return {first, smaller(first + 1, prototype_side - 1), position - first};
}

YOLORT_INLINE Taps column_taps(const MaskProblem& problem, const Geometry& g, int x) {
  return prototype_taps(x, g.scale_x, g.offset_x, problem.width, problem.prototypes.columns);
}

YOLORT_INLINE Taps row_taps(const MaskProblem& problem, const Geometry& g, int y) {
  return prototype_taps(y, g.scale_y, g.offset_y, problem.height, problem.prototypes.rows);
}

template <class T>
YOLORT_INLINE float mask_logit(const HeadTensor& prototypes, const float* coefficients, int image, int row,
                               int column) {
  const T* values = static_cast<const T*>(prototypes.data) + image * prototypes.image_stride +
                    (static_cast<int64_t>(row) * prototypes.columns + column) * prototypes.cell_stride;
  float sum = 0;
  for (int k = 0; k < prototypes.channels; ++k)
    sum += coefficients[k] * to_float(values[k * prototypes.channel_stride]);
  return sum;
}

YOLORT_INLINE float between(float first, float second, float weight) { return first + (second - first) * weight; }

}  // namespace yolort
