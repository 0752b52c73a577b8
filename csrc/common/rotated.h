// Rotated boxes. An angle is in radians, clockwise on screen, and the width lies along it.
#pragma once

#include "common/boxes.h"

namespace yolort {

struct RotatedBox {
  float x, y, width, height, angle;
};

// `box`, turned about its centre.
YOLORT_INLINE RotatedBox turned(const Box& box, float angle) {
  return {(box.left + box.right) / 2, (box.top + box.bottom) / 2, box.right - box.left, box.bottom - box.top, angle};
}

// Where the axes are scaled unequally, the box keeps the direction and length of its width, and its area.
YOLORT_INLINE RotatedBox to_source(const RotatedBox& box, const Geometry& g) {
  const Direction along = direction_of(box.angle);
  const float x = along.cosine * g.scale_x, y = along.sine * g.scale_y, gain = sqrtf(x * x + y * y);
  const float turn = atanf(along.cosine * along.sine * (g.scale_y - g.scale_x) / (along.cosine * x + along.sine * y));
  return {(box.x - g.offset_x) * g.scale_x, (box.y - g.offset_y) * g.scale_y, box.width * gain,
          box.height * (g.scale_x * g.scale_y / gain), box.angle + turn};
}

YOLORT_INLINE Box around(const RotatedBox& box) {
  const Direction along = direction_of(box.angle);
  return from_centre(box.x, box.y, fabsf(box.width * along.cosine) + fabsf(box.height * along.sine),
                     fabsf(box.width * along.sine) + fabsf(box.height * along.cosine));
}

// The Gaussian with the mean and covariance of a box's area.
struct Gaussian {
  float x, y, xx, yy, xy;
  float root_determinant;
};

YOLORT_INLINE Gaussian gaussian_of(const RotatedBox& box) {
  const auto [cosine, sine] = direction_of(box.angle);
  const float along = box.width * box.width / 12, across = box.height * box.height / 12;
  return {box.x,
          box.y,
          along * cosine * cosine + across * sine * sine,
          along * sine * sine + across * cosine * cosine,
          (along - across) * cosine * sine,
          fabsf(box.width * box.height) / 12};
}

// Probiou (Llerena et al., 2021): one less the Hellinger distance. NaN where the boxes have no area.
YOLORT_INLINE float probiou(const Gaussian& a, const Gaussian& b) {
  const float xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy, dx = a.x - b.x, dy = a.y - b.y;
  const float determinant = xx * yy - xy * xy;
  const float distance = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (4 * determinant);
  const float shared = exponential(-distance) * 2 * sqrtf(a.root_determinant * b.root_determinant / determinant);
  return 1 - sqrtf(1 - smaller(1.f, shared));
}

// Two Gaussians have a probiou above `threshold` only if these boxes of theirs meet.
YOLORT_INLINE Box reach_of(const Gaussian& g, float threshold) {
  const float apart = 1 - smaller(threshold, 1.f);
  const float most_distance = smaller(-logf(1 - apart * apart), 90.f) + 1e-3f;  // Bhattacharyya's
  return from_centre(g.x, g.y, 4 * sqrtf(most_distance * g.xx), 4 * sqrtf(most_distance * g.yy));
}

YOLORT_INLINE bool meet(const Box& a, const Box& b) {
  return a.left <= b.right && b.left <= a.right && a.top <= b.bottom && b.top <= a.bottom;
}

}  // namespace yolort
