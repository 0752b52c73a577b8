// One value of the gather op.
#pragma once

#include "common/box_coding.h"
#include "yolort/gather.h"

namespace yolort {

// `part` is 0 for x, 1 for y and 2 for the confidence.
YOLORT_INLINE float keypoint_value(const Heads& heads, const Prediction& prediction, const Geometry& g, int point,
                                   int part) {
  const Extra& extra = heads.extra;
  if (part == 2 && !extra.logistic) return 1;
  const float value = prediction.branch(kExtraBranch)[point * (2 + extra.logistic) + part];
  if (part == 2) return logistic(value);
  const Head& head = heads.head[prediction.head];
  const int cell = part == 0 ? prediction.cell % head.columns : prediction.cell / head.columns;
  const float cells = value * extra.scale + (cell + extra.offset);
  if (part == 0) return clamped((cells * head.cell_width - g.offset_x) * g.scale_x, 0.f, g.width);
  return clamped((cells * head.cell_height - g.offset_y) * g.scale_y, 0.f, g.height);
}

YOLORT_INLINE float gathered_value(const Heads& heads, const Geometry& geometry, int image, int box, int column) {
  if (box < 0 || box >= heads.boxes) return 0;
  const Prediction prediction = locate(heads, image, box);
  if (heads.extra.kind == ExtraKind::kMask) return prediction.branch(kExtraBranch)[column];
  if (heads.extra.kind == ExtraKind::kKeypoints)
    return keypoint_value(heads, prediction, geometry, column / 3, column % 3);
  const Head& head = heads.head[prediction.head];
  const float angle = decode_angle(heads.extra, prediction);
  const Box upright = swung(decode_box(head, prediction), angle, head, prediction.cell);
  const RotatedBox found = to_source(turned(upright, angle), geometry);
  return column == 0   ? found.x
         : column == 1 ? found.y
         : column == 2 ? found.width
         : column == 3 ? found.height
                       : found.angle;
}

}  // namespace yolort
