// Rounding rows to int16, for products that are up to twice as fast.
#pragma once

#include "network/kernels/microkernel.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// What an integer stands for, given the sum of the squares.
template <class Product>
YOLORT_ALWAYS_INLINE Vector int16_unit(Vector squares) {
  constexpr float kLeastSquares = 1e-30f;  // below which squares may have been flushed to zero
  return square_root(squares + splat(kLeastSquares)) * splat(1 / Product::kLength);
}

// `values * gain`, rounded to int16 in the low half of each lane: a float32 near 1.5 * 2^23 has no bits for a fraction.
// It does not saturate, since a product's kLength keeps every value in range.
YOLORT_ALWAYS_INLINE Integers times_gain(Vector values, Vector gain) {
  return Integers(fma(values, gain, splat(0x1.8p23f)));
}

// Adds up the lanes of each of the first `kCount` vectors, and leaves the sums side by side in the first vectors.
template <int kCount, int kWidth = kLanes>
YOLORT_ALWAYS_INLINE void add_lanes(Vector* vectors) {
  YOLORT_UNROLL
  for (int i = 0; i < kCount; i += 2) vectors[i / 2] = pair_sums(vectors[i], vectors[std::min(i + 1, kCount - 1)]);
  if constexpr (kWidth > 2) add_lanes<(kCount + 1) / 2, kWidth / 2>(vectors);
}

// These take two vectors of channels, or just one unless `both`.
YOLORT_ALWAYS_INLINE Vector add_squares(Vector sums, const float* values, bool both) {
  const Vector first = load(values), second = load_if(both, values + kLanes);
  return fma(second, second, fma(first, first, sums));
}

YOLORT_ALWAYS_INLINE Integers rounded(const float* values, Vector gain, bool both) {
  return side_by_side(times_gain(load(values), gain), times_gain(load_if(both, values + kLanes), gain));
}

#ifdef __AVX512BF16__
YOLORT_ALWAYS_INLINE Vector add_squares(Vector sums, const Bf16* values, bool both) {
  const auto pairs = __m512bh(read_halves(values, both));
  return _mm512_dpbf16_ps(sums, pairs, pairs);
}

YOLORT_ALWAYS_INLINE Integers rounded(const Bf16* values, Vector gain, bool both) {
  Vector even, odd;
  take_apart(read_halves(values, both), even, odd);
  return interleaved(times_gain(even, gain), times_gain(odd, gain));
}
#endif

// Rows in int16. The last two have a value for each row, and room for a vector more.
struct RoundedRows {
  int16_t* values;
  int64_t stride;
  float* units;    // what a row's integers stand for
  int32_t* terms;  // for paired.h

  RoundedRows from(int row) const { return {values + row * stride, stride, units + row, terms + row}; }
};

// Calls visit(channel, both) for each two vectors of whole blocks of channels.
template <class Visit>
YOLORT_ALWAYS_INLINE void by_two_vectors(int length, Visit visit) {
  int64_t channel = 0;
  for (; channel + 2 * kLanes <= length; channel += 2 * kLanes) visit(channel, true);
  if (kLanes == kChannelBlock && channel < length) visit(channel, false);
}

// `kRows` rows side by side, so that their sums across lanes are found together.
template <class Product, int kRows, class Element>
__attribute__((noinline, flatten)) void round_together(const Element* rows, int64_t pitch, int length,
                                                       const RoundedRows to) {
  Vector sums[kRows] = {};
  by_two_vectors(length, [&](int64_t channel, bool both) {
    const Element* from = rows + channel;
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row, from += pitch) sums[row] = add_squares(sums[row], from, both);
  });
  add_lanes<kRows>(sums);
  const Vector unit = int16_unit<Product>(sums[0]);
  float gains[kLanes];
  store(to.units, unit);
  store(gains, splat(1) / unit);
  Integers terms[kRows] = {};
  by_two_vectors(length, [&](int64_t channel, bool both) {
    const Element* from = rows + channel;
    int16_t* place = to.values + channel;
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row, from += pitch, place += to.stride) {
      const Integers values = rounded(from, splat(gains[row]), both);
      both ? std::memcpy(place, &values, kVectorBytes) : std::memcpy(place, &values, kVectorBytes / 2);
      if constexpr (kIsPaired<Product>) terms[row] = Product::add_row_terms(terms[row], values);
      asm volatile(""
                   : "+r"(from), "+r"(place)
                   :
                   : "memory");  // or GCC keeps each row's addresses and gain, and spills
    }
  });
  if constexpr (kIsPaired<Product>) Product::store_row_terms(terms, to.terms);
}

// `count` rows of `length` values, which are whole blocks of channels.
template <class Product, int kRows = kLanes, class Element>
YOLORT_ALWAYS_INLINE void round_rows(const Element* rows, int64_t pitch, int count, int length, RoundedRows to) {
  for (; count >= kRows; count -= kRows, rows += kRows * pitch, to = to.from(kRows)) {
    round_together<Product, kRows>(rows, pitch, length, to);
  }
  if constexpr (kRows > 1) round_rows<Product, (kRows > 4 ? 4 : 1)>(rows, pitch, count, length, to);
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
