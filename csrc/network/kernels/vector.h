// The few operations that differ between AVX2 and AVX-512. Everything else in this folder is written once, over these.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "network/layer.h"

#define YOLORT_ALWAYS_INLINE inline __attribute__((always_inline))
#ifndef YOLORT_UNROLL
#define YOLORT_UNROLL _Pragma("GCC unroll 37")
#endif

namespace yolort::network::YOLORT_INSTRUCTION_SET {

#ifdef __AVX512F__

constexpr int kLanes = 16;
using Vector = __m512;
using Integers = __m512i;

YOLORT_ALWAYS_INLINE Vector splat(float value) { return _mm512_set1_ps(value); }
YOLORT_ALWAYS_INLINE Integers splat_bits(int32_t value) { return _mm512_set1_epi32(value); }
YOLORT_ALWAYS_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
YOLORT_ALWAYS_INLINE Vector max(Vector a, Vector b) { return _mm512_max_ps(a, b); }  // NaN in either gives `b`
YOLORT_ALWAYS_INLINE Vector min(Vector a, Vector b) { return _mm512_min_ps(a, b); }
YOLORT_ALWAYS_INLINE Vector square_root(Vector a) { return _mm512_sqrt_ps(a); }
YOLORT_ALWAYS_INLINE Vector rough_reciprocal(Vector a) { return _mm512_rcp14_ps(a); }
YOLORT_ALWAYS_INLINE Vector to_floats(Integers a) { return _mm512_cvtepi32_ps(a); }
YOLORT_ALWAYS_INLINE Integers to_integers(Vector a) { return _mm512_cvtps_epi32(a); }

// 2^x is `times_power_of_two(2^fraction(x), x)`.
YOLORT_ALWAYS_INLINE Vector fraction(Vector x) { return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF); }
YOLORT_ALWAYS_INLINE Vector times_power_of_two(Vector a, Vector x) { return _mm512_scalef_ps(a, x); }

// Each lane of `sums` gains two products of int16.
YOLORT_ALWAYS_INLINE Integers add_products(Integers sums, Integers a, Integers b) {
#ifdef __AVX512VNNI__
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));  // with the intrinsic, GCC copies every accumulator
  return sums;
#else
  return _mm512_add_epi32(sums, _mm512_madd_epi16(a, b));
#endif
}

// Rounded to the nearest.
YOLORT_ALWAYS_INLINE void store(int16_t* to, Vector values) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(to_integers(values)));
}

YOLORT_ALWAYS_INLINE Vector load(const int16_t* from) {
  return to_floats(_mm512_cvtepi16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}

// The low halves of two vectors' lanes, interleaved.
YOLORT_ALWAYS_INLINE Integers interleaved(Integers even, Integers odd) {
  const Integers raise = _mm512_set4_epi32(0x0d0c0000, 0x09080000, 0x05040000, 0x01000000);
  return _mm512_mask_shuffle_epi8(even, 0xcccccccccccccccc, odd, raise);
}

// The same halves, one vector's after the other's.
YOLORT_ALWAYS_INLINE Integers side_by_side(Integers first, Integers second) {
  const Integers low_halves = _mm512_set_epi16(62, 60, 58, 56, 54, 52, 50, 48, 46, 44, 42, 40, 38, 36, 34, 32, 30, 28,
                                               26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
  return _mm512_permutex2var_epi16(first, low_halves, second);
}

// The sums of neighbouring lanes: those of `a`, and then those of `b`.
YOLORT_ALWAYS_INLINE Vector pair_sums(Vector a, Vector b) {
  const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  const __m512i odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  return _mm512_permutex2var_ps(a, even, b) + _mm512_permutex2var_ps(a, odd, b);
}

YOLORT_ALWAYS_INLINE void store_first(float* to, Vector values, int count) {
  _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
}

#else

constexpr int kLanes = 8;
using Vector = __m256;
using Integers = __m256i;

YOLORT_ALWAYS_INLINE Vector splat(float value) { return _mm256_set1_ps(value); }
YOLORT_ALWAYS_INLINE Integers splat_bits(int32_t value) { return _mm256_set1_epi32(value); }
YOLORT_ALWAYS_INLINE Vector fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
YOLORT_ALWAYS_INLINE Vector max(Vector a, Vector b) { return _mm256_max_ps(a, b); }
YOLORT_ALWAYS_INLINE Vector min(Vector a, Vector b) { return _mm256_min_ps(a, b); }
YOLORT_ALWAYS_INLINE Vector square_root(Vector a) { return _mm256_sqrt_ps(a); }
YOLORT_ALWAYS_INLINE Vector rough_reciprocal(Vector a) { return splat(1) / a; }
YOLORT_ALWAYS_INLINE Vector to_floats(Integers a) { return _mm256_cvtepi32_ps(a); }
YOLORT_ALWAYS_INLINE Integers to_integers(Vector a) { return _mm256_cvtps_epi32(a); }

YOLORT_ALWAYS_INLINE Vector fraction(Vector x) { return x - _mm256_floor_ps(x); }
YOLORT_ALWAYS_INLINE Vector times_power_of_two(Vector a, Vector x) {
  const Vector exponent = min(splat(128), max(splat(-127), _mm256_floor_ps(x))) + splat(127);
  return a * _mm256_castsi256_ps(_mm256_slli_epi32(to_integers(exponent), 23));
}

YOLORT_ALWAYS_INLINE Integers add_products(Integers sums, Integers a, Integers b) {
  // With intrinsics, GCC copies accumulators, or does all of a step's multiplications first and runs out of registers.
#ifdef __AVXVNNI__
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#else
  Integers products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
#endif
  return sums;
}

YOLORT_ALWAYS_INLINE void store(int16_t* to, Vector values) {
  const __m256i whole = to_integers(values);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
}

YOLORT_ALWAYS_INLINE Vector load(const int16_t* from) {
  return to_floats(_mm256_cvtepi16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

YOLORT_ALWAYS_INLINE Integers interleaved(Integers even, Integers odd) {
  return _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa);
}

YOLORT_ALWAYS_INLINE Integers side_by_side(Integers first, Integers second) {
  const Integers low_halves = splat_bits(0xffff);
  return _mm256_permute4x64_epi64(_mm256_packus_epi32(first & low_halves, second & low_halves), 0xd8);
}

YOLORT_ALWAYS_INLINE Vector pair_sums(Vector a, Vector b) {
  return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(_mm256_hadd_ps(a, b)), 0xd8));
}

YOLORT_ALWAYS_INLINE void store_first(float* to, Vector values, int count) { std::memcpy(to, &values, 4 * count); }

#endif

// The bytes at any address, as a T.
template <class T>
YOLORT_ALWAYS_INLINE T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

YOLORT_ALWAYS_INLINE float at(const Span& values, int64_t index) { return read<float>(values.data + 4 * index); }

YOLORT_ALWAYS_INLINE Vector load(const float* from) { return read<Vector>(from); }
YOLORT_ALWAYS_INLINE Vector load_if(bool exists, const float* from) { return exists ? load(from) : splat(0); }
YOLORT_ALWAYS_INLINE void store(float* to, Vector values) { std::memcpy(to, &values, sizeof(values)); }
YOLORT_ALWAYS_INLINE void store(float* to, Vector first, Vector second) {
  store(to, first), store(to + kLanes, second);
}
YOLORT_ALWAYS_INLINE float to_float(float value) { return value; }

#ifdef __AVX512BF16__

struct Bf16 {
  uint16_t bits;
};

YOLORT_ALWAYS_INLINE Vector load(const Bf16* from) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(read<__m256i>(from)), 16));
}

YOLORT_ALWAYS_INLINE void store(Bf16* to, Vector values) {
  const __m256bh rounded = _mm512_cvtneps_pbh(values);
  std::memcpy(to, &rounded, sizeof(rounded));
}

YOLORT_ALWAYS_INLINE void store(Bf16* to, Vector first, Vector second) {
  const __m512bh rounded = _mm512_cvtne2ps_pbh(second, first);
  std::memcpy(to, &rounded, sizeof(rounded));
}

// Twice as many values as a vector has lanes; or half of them and then zeros, unless `both`.
YOLORT_ALWAYS_INLINE Integers read_halves(const Bf16* from, bool both = true) {
  Integers pairs = both ? read<Integers>(from) : _mm512_zextsi256_si512(read<__m256i>(from));
  asm("" : "+v"(pairs));  // or GCC loads them twice
  return pairs;
}

// The even values and the odd ones. That takes half the instructions of two loads.
YOLORT_ALWAYS_INLINE void take_apart(Integers pairs, Vector& even, Vector& odd) {
  even = Vector(_mm512_slli_epi32(pairs, 16));
  odd = Vector(_mm512_and_si512(pairs, splat_bits(-65536)));
}

YOLORT_ALWAYS_INLINE void store_together(Bf16* to, Vector even, Vector odd) {
  const Integers order = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6,
                                          21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  _mm512_storeu_si512(to, _mm512_permutexvar_epi16(order, Integers(_mm512_cvtne2ps_pbh(odd, even))));
}

YOLORT_ALWAYS_INLINE float to_float(Bf16 value) {
  const uint32_t bits = static_cast<uint32_t>(value.bits) << 16;
  return read<float>(&bits);
}

#endif

constexpr int divided_up(int64_t amount, int64_t unit) { return (amount + unit - 1) / unit; }

// Where part `part` of `parts` begins, when `count` things are shared out evenly.
constexpr int boundary(int count, int part, int parts) { return int64_t{count} * part / parts; }

// The first element of a view that is in the arena.
template <class Element>
YOLORT_ALWAYS_INLINE Element* in_arena(const Context& context, const View& view) {
  return reinterpret_cast<Element*>(context.arena) + view.offset;
}

template <class T>
T* allocate(const PackingContext& packing, size_t count) {
  return reinterpret_cast<T*>(packing.weights.allocate(count * sizeof(T)));
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
