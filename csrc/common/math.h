// Arithmetic shared by host and device. It has no branches that stop a loop from vectorising, and it is compiled
// without fused multiply-add, so that both sides round alike.
#pragma once

#include <cmath>
#include <cstring>

#include "yolort/types.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define YOLORT_INLINE __host__ __device__ __forceinline__
#else
#define YOLORT_INLINE inline __attribute__((always_inline))
#endif

namespace yolort {

template <class To, class From>
YOLORT_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// These give `b` where `a` is NaN.
template <class T>
YOLORT_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
YOLORT_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

// NaN stays NaN.
template <class T>
YOLORT_INLINE T clamped(T value, T low, T high) {
  return smaller(high, larger(low, value));
}

YOLORT_INLINE bool is_finite(float value) { return fabsf(value) < INFINITY; }

YOLORT_INLINE int lowest_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __ffsll(bits) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}

// e^x to about one unit in the last place; 0 below -87 and infinity above 88.
YOLORT_INLINE float exponential(float x) {
  constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves a whole number in the low bits
  const float shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, with ln 2 in two parts
  const float tail = 1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))));
  const float result = (1 + (r + r * r * tail)) * bits_as<float>((bits_as<uint32_t>(shifted) + 127) << 23);
  return x < -87 ? 0 : x > 88 ? INFINITY : result;
}

YOLORT_INLINE float logistic(float x) { return 1 / (1 + exponential(-x)); }

struct Direction {
  float cosine, sine;
};

// Within 3e-7 for angles of a few turns. CUDA's own sincosf needs a stack, for enormous angles.
YOLORT_INLINE Direction direction_of(float angle) {
  const float half_turns = rintf(angle * 0.318309886f);
  const float r = clamped(angle - half_turns * 3.140625f - half_turns * 9.67653590e-4f, -2.f, 2.f), s = r * r;
  const float sign = half_turns == 2 * rintf(half_turns / 2) ? 1 : -1;
  const float cosine = 1 - s / 2 * (1 - s / 12 * (1 - s / 30 * (1 - s / 56 * (1 - s / 90 * (1 - s / 132)))));
  const float sine = r * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110)))));
  return {sign * cosine, sign * sine};
}

// ln(1 + e^x), by the series of 2 atanh(z) with z at most 1/3.
YOLORT_INLINE float softplus(float x) {
  const float e = exponential(-fabsf(x)), z = e / (2 + e), s = z * z;
  const float series = 1 + s * (1.f / 3 + s * (1.f / 5 + s * (1.f / 7 + s * (1.f / 9 + s * (1.f / 11 + s / 13)))));
  return larger(x, 0.f) + 2 * z * series;
}

struct Half {
  uint16_t bits;
};

YOLORT_INLINE float to_float(float value) { return value; }

YOLORT_INLINE float to_float(Half value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t magnitude = (value.bits & 0x7fffu) << 13, sign = (value.bits & 0x8000u) << 16;
  const bool special = magnitude >= 0x0f800000u;
  const uint32_t finite = bits_as<uint32_t>(bits_as<float>(magnitude) * 0x1p112f);
  return bits_as<float>(sign | (special ? magnitude | 0x7f800000u : finite));
#endif
}

YOLORT_INLINE void store(float& to, float value) { to = value; }

YOLORT_INLINE void store(Half& to, float value) {
#ifdef __CUDA_ARCH__
  to.bits = __half_as_ushort(__float2half_rn(value));
#else
  const uint32_t bits = bits_as<uint32_t>(fabsf(value)), sign = bits_as<uint32_t>(value) >> 16 & 0x8000u;
  if (bits >= 0x47800000u) {
    to.bits = sign | (bits > 0x7f800000u ? 0x7e00u : 0x7c00u);
  } else if (bits < 0x38800000u) {  // subnormal: the addition does the rounding
    to.bits = sign | (bits_as<uint32_t>(fabsf(value) + 0.5f) - 0x3f000000u);
  } else {
    to.bits = sign | (bits - 0x38000000u + 0xfffu + (bits >> 13 & 1)) >> 13;
  }
#endif
}

}  // namespace yolort
