// Winograd's inner product of 1968, which trades a multiplication for two additions:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// In integers that is exact. The last two terms are summed once for each row and once for each column. It pays on
// cores with adders that a plain product leaves idle: AMD's with AVX-512 have two beside their two multipliers, and
// Zen 1 and 2 have two beside one.
#pragma once

#include "network/kernels/int16.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

struct PairedProduct : Int16Product {
#ifdef __AVX512BF16__
  using Stored = Bf16;
  static constexpr int kPlainVectors = 1;  // of a panel, which keep the second multiplier busy
#else
  static constexpr int kPlainVectors = 0;
#endif
  static constexpr float kLength = Int16Product::kLength / 2;  // so that the sum of two values fits too

  template <int kRows, int kVectors>
  static YOLORT_ALWAYS_INLINE void accumulate(Integers (&sums)[kRows][kVectors], DenseRows rows,
                                              const Tile<PairedProduct>& tile) {
    constexpr int kPaired = kVectors - kPlainVectors;
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      YOLORT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = splat_bits(0);
    }
    if (tile.column_terms) {
      YOLORT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        YOLORT_UNROLL
        for (int v = 0; v < kPaired; ++v) {
          sums[row][v] =
              Integers(tile.row_terms[row * tile.row_scales_stride] + read<Uint32s>(tile.column_terms + v * kLanes));
        }
      }
    }
    const char *weights = tile.weights, *ahead = tile.ahead;
    const int64_t steps = tile.steps, ahead_step = tile.ahead_step;
    int64_t step = 0;
    do {
      YOLORT_UNROLL
      for (int i = 0; i < kFetches; ++i) __builtin_prefetch(ahead + i * ahead_step / 2, 0, 2);
      ahead += 2 * ahead_step;
      Integers b0[kVectors];
      YOLORT_UNROLL
      for (Integers& vector : b0) vector = read<Integers>(weights), weights += kVectorBytes;
#ifdef __AVX512BF16__
      Integers b1[kVectors];
      YOLORT_UNROLL
      for (Integers& vector : b1) vector = read<Integers>(weights), weights += kVectorBytes;
#else  // they stay in memory, which leaves registers for a fifth row
      const Integers* b1 = reinterpret_cast<const Integers*>(weights);
      weights += kVectors * kVectorBytes;
#endif
      YOLORT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Integers a0 = splat_bits(read<int32_t>(rows.at(row, step)));
        const Integers a1 = splat_bits(read<int32_t>(rows.at(row, step + 1)));
        if constexpr (kPlainVectors) add_plain(sums[row][kPaired], a0, b0[kPaired]);
        YOLORT_UNROLL
        for (int v = 0; v < kPaired; ++v) add_pair(sums[row][v], a0, a1, b0[v], b1[v]);
        if constexpr (kPlainVectors) add_plain(sums[row][kPaired], a1, b1[kPaired]);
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
      const Uint32s negated = -Uint32s(sums);
      std::memcpy(terms + lane, &negated, kVectorBytes);
    }
  }

  // Adds a0 a1 for each pair of steps in a vector of a row.
  static YOLORT_ALWAYS_INLINE Integers add_row_terms(Integers sums, Integers steps) {
    return add_products(sums, steps, Integers(Uint64s(steps) >> 32));
  }

  // Minus each row's total. Summing in float32 loses far less than rounding the rows did.
  template <int kRows>
  static YOLORT_ALWAYS_INLINE void store_row_terms(const Integers (&sums)[kRows], int32_t* terms) {
    Vector totals[kRows];
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row) totals[row] = to_floats(sums[row]);
    add_lanes<kRows>(totals);
    const Integers negated = to_integers(-totals[0]);
    std::memcpy(terms, &negated, kVectorBytes);
  }

 private:
  using Uint32s = uint32_t __attribute__((vector_size(kVectorBytes)));  // unsigned, since the terms may wrap around
  using Uint64s = uint64_t __attribute__((vector_size(kVectorBytes)));
  static constexpr int kFetches = kLanes == 16 ? 4 : 1;  // of cache lines, for each pair of steps

  static YOLORT_ALWAYS_INLINE void add_plain(Integers& sums, Integers a, Integers b) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  }

  static YOLORT_ALWAYS_INLINE void add_pair(Integers& sums, Integers a0, Integers a1, Integers b0, const Integers& b1) {
    Integers left, right;  // one statement, so that two registers serve every pair
#ifdef __AVX512BF16__
    asm volatile("vpaddw %3, %6, %1\n\tvpaddw %4, %5, %2\n\tvpdpwssd %1, %2, %0"
                 : "+v"(sums), "=&v"(left), "=&v"(right)
                 : "v"(a0), "v"(a1), "v"(b0), "v"(b1));
#else
    asm volatile("vpaddw %6, %3, %1\n\tvpaddw %4, %5, %2\n\tvpmaddwd %1, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sums), "=&x"(left), "=&x"(right)
                 : "x"(a0), "x"(a1), "x"(b0), "m"(b1));
#endif
  }
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
