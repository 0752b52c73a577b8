// Rounding float32 to int16, for products that are up to twice as fast.
#pragma once

#include "network/kernels/vector.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// In int16, each vector along the input channels is scaled to this Euclidean length. No element can then overflow 16
// bits, and by Cauchy-Schwarz no sum can overflow 32, whatever the values. So nothing is calibrated.
constexpr float kInt16Length = 32700;

// What an integer stands for, given the sum of the squares.
YOLORT_ALWAYS_INLINE Vector int16_unit(Vector squares) {
  constexpr float kLeastSquares = 1e-30f;  // below which squares may have been flushed to zero
  return square_root(squares + splat(kLeastSquares)) * splat(1 / kInt16Length);
}

// Adds up the lanes of each of the first `kCount` vectors, and leaves the sums side by side in the first vectors.
template <int kCount, int kWidth = kLanes>
YOLORT_ALWAYS_INLINE void add_lanes(Vector* vectors) {
  YOLORT_UNROLL
  for (int i = 0; i < kCount; i += 2) vectors[i / 2] = pair_sums(vectors[i], vectors[std::min(i + 1, kCount - 1)]);
  if constexpr (kWidth > 2) add_lanes<(kCount + 1) / 2, kWidth / 2>(vectors);
}

// Rounds `count` rows, and notes what each one's integers stand for in `units`, which has room for whole vectors.
// pieces(row, visit) calls visit(values, length) for each run of whole blocks of channels that the row is made of.
template <class Pieces>
void round_rows(int count, const Pieces& pieces, int16_t* rounded, int64_t stride, float* units) {
  constexpr int kVectors = kChannelBlock / kLanes;
  for (int first = 0; first < count; first += kLanes) {
    const int rows = std::min(kLanes, count - first);
    Vector squares[kLanes] = {};
    for (int row = 0; row < rows; ++row) {
      Vector sums[kVectors] = {};
      pieces(first + row, [&](const float* values, int length) {
        for (int i = 0; i < length; i += kChannelBlock) {
          YOLORT_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const Vector value = load(values + i + v * kLanes);
            sums[v] = fma(value, value, sums[v]);
          }
        }
      });
      for (const Vector& sum : sums) squares[row] += sum;
    }
    add_lanes<kLanes>(squares);
    const Vector unit = int16_unit(squares[0]);
    float gains[kLanes];
    store(units + first, unit);
    store(gains, splat(1) / unit);
    for (int row = 0; row < rows; ++row) {
      const Vector gain = splat(gains[row]);
      int16_t* to = rounded + (first + row) * stride;
      pieces(first + row, [&](const float* values, int length) {
        for (int i = 0; i < length; i += kChannelBlock, to += kChannelBlock) {
          YOLORT_UNROLL
          for (int v = 0; v < kVectors; ++v) store(to + v * kLanes, load(values + i + v * kLanes) * gain);
        }
      });
    }
  }
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
