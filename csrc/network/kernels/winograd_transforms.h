// Winograd's F(n x n, 3 x 3): n + 2 inputs and 3 weights are evaluated at n + 1 points and at infinity, multiplied, and
// interpolated to n outputs. Each function does one dimension, in place, on values `step` apart.
#pragma once

#include <iterator>

#include "network/kernels/vector.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <int kOutputs, int kStride = 1>
struct Transform;

template <>
struct Transform<2> {
  static constexpr double kPoints[] = {0, 1, -1};

  static YOLORT_ALWAYS_INLINE void input(Vector* d, int step) {
    const Vector d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    d[0] = d2 - d0, d[step] = d2 + d1, d[2 * step] = d2 - d1, d[3 * step] = d3 - d1;
  }

  static YOLORT_ALWAYS_INLINE void output(Vector* m, int step) {
    m[0] += m[step] + m[2 * step];
    m[step] = m[step] - m[2 * step] + m[3 * step];
  }
};

template <>
struct Transform<3> {
  static constexpr double kPoints[] = {0, 1, -1, 2};

  static YOLORT_ALWAYS_INLINE void input(Vector* d, int step) {
    const Vector d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], odd = d3 - d1;
    d[0] = fma(splat(2), d0 - d2, odd);
    d[step] = odd - (d1 + d2);
    d[2 * step] = fma(splat(3), d1 - d2, odd);
    d[3 * step] = odd;
    d[4 * step] = fma(splat(-2), odd, d4 - d2);
  }

  static YOLORT_ALWAYS_INLINE void output(Vector* m, int step) {
    const Vector sum = m[step] + m[2 * step], difference = m[step] - m[2 * step], last = m[3 * step];
    m[0] += sum + last;
    m[step] = fma(splat(2), last, difference);
    m[2 * step] = fma(splat(4), last, sum + m[4 * step]);
  }
};

// These points magnify rounding less than the usual 1 and 2.
template <>
struct Transform<4> {
  static constexpr double kSmall = 0.70710678118654752, kLarge = 2 * kSmall;
  static constexpr double kPoints[] = {0, kSmall, -kSmall, kLarge, -kLarge};

  static YOLORT_ALWAYS_INLINE void input(Vector* d, int step) {
    const Vector d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    const Vector small_even = fma(splat(-2), d2, d4), small_odd = fma(splat(-2), d1, d3);
    const Vector large_even = fma(splat(-0.5f), d2, d4), large_odd = fma(splat(-0.5f), d1, d3);
    d[0] = fma(splat(-2.5f), d2, d0 + d4);
    d[step] = fma(splat(kSmall), small_odd, small_even);
    d[2 * step] = fma(splat(-kSmall), small_odd, small_even);
    d[3 * step] = fma(splat(kLarge), large_odd, large_even);
    d[4 * step] = fma(splat(-kLarge), large_odd, large_even);
    d[5 * step] = fma(splat(-2.5f), d3, d1 + d5);
  }

  static YOLORT_ALWAYS_INLINE void output(Vector* m, int step) {
    const Vector small_sum = m[step] + m[2 * step], small_difference = m[step] - m[2 * step];
    const Vector large_sum = m[3 * step] + m[4 * step], large_difference = m[3 * step] - m[4 * step];
    m[0] += small_sum + large_sum;
    m[step] = fma(splat(kSmall), small_difference, splat(kLarge) * large_difference);
    m[2 * step] = fma(splat(0.5f), small_sum, large_sum + large_sum);
    m[3 * step] = fma(splat(kSmall / 2), small_difference, fma(splat(2 * kLarge), large_difference, m[5 * step]));
  }
};

// With stride 2, four outputs read nine inputs. The five even ones meet only the two outer taps, which takes the five
// points of Transform<3>, and so its input transform. The four odd ones meet only the middle tap, and are multiplied as
// they are. So a tile takes 81 products in place of 144.
template <>
struct Transform<4, 2> {
  static constexpr auto& kPoints = Transform<3>::kPoints;

  static YOLORT_ALWAYS_INLINE void input(Vector* d, int step) { Transform<3>::input(d, 2 * step); }

  static YOLORT_ALWAYS_INLINE void output(Vector* m, int step) {
    const Vector sum = m[2 * step] + m[4 * step], difference = m[2 * step] - m[4 * step], last = m[6 * step];
    m[0] += sum + last + m[step];
    m[step] = fma(splat(2), last, difference + m[3 * step]);
    m[2 * step] = fma(splat(4), last, sum + m[5 * step]);
    m[3 * step] = fma(splat(8), last, difference + m[7 * step] + m[8 * step]);
  }
};

// Which of the n + 2 transformed weights multiplies a transformed input. They are in the order of their first use, so
// with stride 2, number 1 is the middle tap.
template <int kStride>
constexpr int weight_for(int input) {
  constexpr int kStrided[] = {0, 1, 2, 1, 3, 1, 4, 1, 5};
  return kStride == 1 ? input : kStrided[input];
}

// What `tap` counts for in a transformed weight.
template <int kOutputs, int kStride>
double weight_coefficient(int weight, int tap) {
  int point = weight;
  if constexpr (kStride == 2) {
    if (weight == 1 || tap == 1) return weight == tap;
    if (weight > 1) --point;
  }
  const auto& points = Transform<kOutputs, kStride>::kPoints;
  const int finite = std::size(points);
  if (point == finite) return tap == 2;  // infinity
  // With stride 2 the outer taps are a polynomial of their own, whose linear term is tap 2.
  double value = tap == 0 ? 1 : tap == kStride ? points[point] : points[point] * points[point];
  for (int other = 0; other < finite; ++other) value /= other == point ? 1 : points[point] - points[other];
  return value;
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
