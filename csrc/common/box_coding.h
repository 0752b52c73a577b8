// From a box's entries to its corners, in input pixels.
#pragma once

#include "common/prediction.h"
#include "common/rotated.h"

namespace yolort {

YOLORT_INLINE float probability(const Layout& layout, float value) {
  return layout.activated ? value : logistic(value);
}

// One side's distance: its value, or the mean of a softmax over the distances 0, 1, 2 and so on.
YOLORT_INLINE float distance(const Values& values, int side, int bins) {
  if (bins == 1) return values[side];
  float top = -INFINITY, sum = 0, weighted = 0;
  for (int bin = 0; bin < bins; ++bin) top = larger(values[side * bins + bin], top);
  for (int bin = 0; bin < bins; ++bin) {
    const float power = exponential(values[side * bins + bin] - top);
    sum += power;
    weighted += power * bin;
  }
  return weighted / sum;
}

YOLORT_INLINE Box decode_box(const Head& head, const Prediction& prediction) {
  const Layout& layout = head.layout;
  const Values values = prediction.branch(kBoxBranch);
  const int column = prediction.cell % head.columns, row = prediction.cell / head.columns;
  if (layout.coding == BoxCoding::kCorners) return {values[0], values[1], values[2], values[3]};
  if (layout.coding == BoxCoding::kDistances) {
    return {(column + 0.5f - distance(values, 0, head.bins)) * head.cell_width,
            (row + 0.5f - distance(values, 1, head.bins)) * head.cell_height,
            (column + 0.5f + distance(values, 2, head.bins)) * head.cell_width,
            (row + 0.5f + distance(values, 3, head.bins)) * head.cell_height};
  }
  const auto offset = [&](float value) {
    if (layout.coding == BoxCoding::kFree) return value;
    return head.scale_xy * probability(layout, value) - (head.scale_xy - 1) / 2;
  };
  const auto size = [&](float value) {
    if (layout.coding != BoxCoding::kSquared) return exponential(value);
    const float half_root = probability(layout, value);
    return 4 * half_root * half_root;
  };
  return from_centre((column + offset(values[0])) * head.cell_width, (row + offset(values[1])) * head.cell_height,
                     size(values[2]) * head.anchor[prediction.anchor][0],
                     size(values[3]) * head.anchor[prediction.anchor][1]);
}

YOLORT_INLINE float decode_angle(const Extra& extra, const Prediction& prediction) {
  const float value = prediction.branch(kExtraBranch)[0];
  return (extra.logistic ? logistic(value) : value) * extra.scale + extra.offset;
}

// A rotated box's distances lie along its own axes, so its centre swings about the cell's.
YOLORT_INLINE Box swung(const Box& box, float angle, const Head& head, int cell) {
  const float x = (cell % head.columns + 0.5f) * head.cell_width, y = (cell / head.columns + 0.5f) * head.cell_height;
  const float dx = (box.left + box.right) / 2 - x, dy = (box.top + box.bottom) / 2 - y;
  const auto [cosine, sine] = direction_of(angle);
  return from_centre(x + dx * cosine - dy * sine, y + dx * sine + dy * cosine, box.right - box.left,
                     box.bottom - box.top);
}

}  // namespace yolort
