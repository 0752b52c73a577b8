// Winograd's inner product of 1968, which trades a multiplication for two additions:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// In integers that is exact. The last two terms are summed once for each row and once for each column. AMD's cores have
// two adders beside their two multipliers, so a mix of paired and plain products keeps all four busy.
#pragma once

#include "network/kernels/int16.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

struct PairedProduct : Int16Product {
  using Stored = Bf16;
  static constexpr float kLength = Int16Product::kLength / 2;  // so that the sum of two values fits too

  // The last vector of a panel is multiplied plainly, and the others in pairs of steps.
  template <int kRows, int kVectors>
  static YOLORT_ALWAYS_INLINE void accumulate(Integers (&sums)[kRows][kVectors], DenseRows rows,
                                              const Tile<PairedProduct>& tile) {
    constexpr int kPlain = kVectors - 1;
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      YOLORT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = splat_bits(0);
    }
    if (tile.column_terms) {
      YOLORT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        YOLORT_UNROLL
        for (int v = 0; v < kPlain; ++v) {
          sums[row][v] = _mm512_add_epi32(splat_bits(tile.row_terms[row * tile.row_scales_stride]),
                                          read<Integers>(tile.column_terms + v * kLanes));
        }
      }
    }
    const char *weights = tile.weights, *ahead = tile.ahead;
    const int64_t steps = tile.steps, ahead_step = tile.ahead_step;
    int64_t step = 0;
    do {
      YOLORT_UNROLL
      for (int i = 0; i < 4; ++i) __builtin_prefetch(ahead + i * ahead_step / 2, 0, 2);
      ahead += 2 * ahead_step;
      Integers b0[kVectors], b1[kVectors];
      YOLORT_UNROLL
      for (Integers& vector : b0) vector = read<Integers>(weights), weights += kVectorBytes;
      YOLORT_UNROLL
      for (Integers& vector : b1) vector = read<Integers>(weights), weights += kVectorBytes;
      YOLORT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Integers a0 = splat_bits(read<int32_t>(rows.at(row, step)));
        const Integers a1 = splat_bits(read<int32_t>(rows.at(row, step + 1)));
        asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums[row][kPlain]) : "v"(a0), "v"(b0[kPlain]));
        YOLORT_UNROLL
        for (int v = 0; v < kPlain; ++v) {
          Integers left, right;  // one statement, so that two registers serve every pair
          asm volatile("vpaddw %3, %6, %1\n\tvpaddw %4, %5, %2\n\tvpdpwssd %1, %2, %0"
                       : "+v"(sums[row][v]), "=&v"(left), "=&v"(right)
                       : "v"(a0), "v"(a1), "v"(b0[v]), "v"(b1[v]));
        }
        asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums[row][kPlain]) : "v"(a1), "v"(b1[kPlain]));
      }
    } while ((step += 2) < steps);
  }

  // Minus the sum of b0 b1, for each of a panel's `width` columns.
  static void find_column_terms(const char* weights, int steps, int width, int32_t* terms) {
    for (int lane = 0; lane < width; lane += kLanes) {
      Integers sums = splat_bits(0);
      for (int64_t step = 0; step < steps; step += 2) {
        const char* b0 = weights + 4 * (step * width + lane);
        sums = add_products(sums, read<Integers>(b0), read<Integers>(b0 + 4 * width));
      }
      _mm512_storeu_si512(terms + lane, _mm512_sub_epi32(splat_bits(0), sums));
    }
  }

  // Adds a0 a1 for each pair of steps in a vector of a row.
  static YOLORT_ALWAYS_INLINE Integers add_row_terms(Integers sums, Integers steps) {
    return add_products(sums, steps, _mm512_srli_epi64(steps, 32));
  }

  // Minus each row's total. Summing in float32 loses far less than rounding the rows did.
  template <int kRows>
  static YOLORT_ALWAYS_INLINE void store_row_terms(const Integers (&sums)[kRows], int32_t* terms) {
    Vector totals[kRows];
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row) totals[row] = to_floats(sums[row]);
    add_lanes<kRows>(totals);
    _mm512_storeu_si512(terms, _mm512_cvtps_epi32(-totals[0]));
  }
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
