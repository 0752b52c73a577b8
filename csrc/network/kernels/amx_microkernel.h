// The matrix product of microkernel.h on AMX. It reads the same rows and the same panels of weights: 16 steps of a
// vector of weights are a tile as they lie.
#pragma once

#include "network/amx.h"
#include "network/kernels/microkernel.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

struct AmxProduct {
  using Element = Bf16;
  using Stored = Bf16;
};

template <>
inline constexpr bool kReadsWholeBlocks<AmxProduct> = true;

// The most steps that a tile can hold, such that a run of `steps` is whole tiles.
inline int tile_depth(int steps) {
  int depth = amx::kMostRows;
  while (steps % depth) --depth;
  return depth;
}

// Finished sums: `count` rows from `first` on, of the panel's `width` channels from `channel` on.
struct AmxSums {
  float* values;  // [count, width]
  int first, count, channel, width;

  AmxSums part(int skipped, int rows) const {
    return {values + skipped * width, first + skipped, rows, channel, width};
  }
};

constexpr int kRowsAtOnce = 4;  // of an epilogue

// `fused` is at the first of the sums. It reads up to kRowsAtOnce - 1 rows past them.
template <int kVectors = 2>
YOLORT_ALWAYS_INLINE void finish_fused(const AmxSums& sums, const FusedEpilogue<Bf16>& fused) {
  if constexpr (kVectors == 2) {
    if (sums.width == kLanes) return finish_fused<1>(sums, fused);
  }
  for (int first = 0; first < sums.count; first += kRowsAtOnce) {
    Vector values[kRowsAtOnce][kVectors];
    YOLORT_UNROLL
    for (int row = 0; row < kRowsAtOnce; ++row) {
      YOLORT_UNROLL
      for (int v = 0; v < kVectors; ++v) values[row][v] = load(sums.values + ((first + row) * kVectors + v) * kLanes);
    }
    fused.from(first, 0).finish(values, sums.count - first);
  }
}

// Any number of rows times one panel, in blocks of two tiles of rows by up to two vectors. Each block's sums go to
// finish(AmxSums) a few rows at a time during the next block's products, so the vector units work beside the tiles.
template <class Rows, class Finish>
class AmxMultiplier {
 public:
  AmxMultiplier(const Rows& rows, int count, int vectors, int depth, const Tile<AmxProduct>& tile, Finish finish)
      : rows_(rows), tile_(tile), finish_(finish), count_(count), vectors_(vectors), depth_(depth) {
    const int blocks = divided_up(count, 2 * amx::kMostRows), slices = tile.steps / depth;
    height_ = divided_up(count, 2 * blocks);
    lower_ = std::min(height_, count - height_);
    rows_a_slice_ = divided_up(2 * height_, slices * kRowsAtOnce) * kRowsAtOnce;
    ahead_ = tile.weights + int64_t{tile.steps} * vectors * kVectorBytes;
    lines_a_slice_ = divided_up(depth * vectors, blocks * divided_up(vectors, 2));
  }

  void run() {
    amx::configure(shapes());
    const int height = height_ + lower_;
    for (int done = 0; done < count_; done += height) {
      const int first = std::min(done, count_ - height);  // the last block overlaps the one before it
      for (int vector = 0; vector < vectors_; vector += 2) {
        float* sums = waiting_sums_[turn_ ^= 1];
        const int width = std::min(2, vectors_ - vector) * kLanes;
        width == kLanes ? block<1>(first, vector, sums) : block<2>(first, vector, sums);
        waiting_ = AmxSums{sums, first, height, vector * kLanes, width}.part(done - first, first + height - done);
      }
    }
    amx::release();
    finish_some(waiting_.count);
  }

 private:
  // The tiles. Sums are named by their rows and then by their vector of weights.
  enum { kUpperLeft, kUpperRight, kLowerLeft, kLowerRight, kUpper, kLower, kLeft, kRight };

  amx::Shapes shapes() const {
    amx::Shapes shapes;
    for (int tile = 0; tile < amx::kTiles; ++tile) {
      shapes.rows[tile] = tile == kLeft || tile == kRight ? depth_ : height_;
      shapes.row_bytes[tile] = tile == kUpper || tile == kLower ? 4 * depth_ : kVectorBytes;
    }
    return shapes;
  }

  YOLORT_ALWAYS_INLINE void finish_some(int most) {
    const int count = std::min(most, waiting_.count);
    if (count == 0) return;
    finish_(waiting_.part(0, count));
    waiting_ = waiting_.part(count, waiting_.count - count);
  }

  template <int kVectors>
  void block(int first, int vector, float* sums) {
    const int64_t start_stride = sizeof(float) * tile_.start_stride, weights_stride = vectors_ * kVectorBytes;
    const float* upper_start = tile_.start + first * tile_.start_stride + vector * kLanes;
    const float* lower_start = upper_start + lower_ * tile_.start_stride;
    amx::load<kUpperLeft>(upper_start, start_stride);
    if constexpr (kVectors == 2) amx::load<kUpperRight>(upper_start + kLanes, start_stride);
    amx::load<kLowerLeft>(lower_start, start_stride);
    if constexpr (kVectors == 2) amx::load<kLowerRight>(lower_start + kLanes, start_stride);
    for (int step = 0; step < tile_.steps; step += depth_) {
      const char* weights = tile_.weights + step * weights_stride + vector * kVectorBytes;
      amx::load<kUpper>(rows_.at(first, step), rows_.stride);
      amx::load<kLeft>(weights, weights_stride);
      amx::add_product<kUpperLeft, kUpper, kLeft>();
      if constexpr (kVectors == 2) {
        amx::load<kRight>(weights + kVectorBytes, weights_stride);
        amx::add_product<kUpperRight, kUpper, kRight>();
      }
      amx::load<kLower>(rows_.at(first + lower_, step), rows_.stride);
      amx::add_product<kLowerLeft, kLower, kLeft>();
      if constexpr (kVectors == 2) amx::add_product<kLowerRight, kLower, kRight>();
      for (int line = 0; line < lines_a_slice_; ++line, ahead_ += kVectorBytes) __builtin_prefetch(ahead_, 0, 2);
      finish_some(rows_a_slice_);
    }
    constexpr int kWidth = kVectors * kLanes, kStride = kVectors * kVectorBytes;
    amx::store<kUpperLeft>(sums, kStride);
    if constexpr (kVectors == 2) amx::store<kUpperRight>(sums + kLanes, kStride);
    amx::store<kLowerLeft>(sums + lower_ * kWidth, kStride);
    if constexpr (kVectors == 2) amx::store<kLowerRight>(sums + lower_ * kWidth + kLanes, kStride);
  }

  const Rows rows_;
  const Tile<AmxProduct> tile_;
  const Finish finish_;
  const int count_, vectors_, depth_;
  int height_;                        // of a tile of rows
  int lower_;                         // where a block's second tile of rows begins
  int rows_a_slice_, lines_a_slice_;  // finished and prefetched, for each `depth_` steps
  const char* ahead_;                 // in the next panel's weights
  AmxSums waiting_ = {};
  int turn_ = 0;
  alignas(Vector) float waiting_sums_[2][(2 * amx::kMostRows + kRowsAtOnce) * 2 * kLanes];
};

template <>
inline void multiply<AmxProduct>(DenseRows rows, int count, int vectors, Tile<AmxProduct>& tile) {
  const auto finish = [tile](const AmxSums& sums) {
    if (tile.fused.output) return finish_fused(sums, tile.fused.from(sums.first, sums.channel));
    for (int row = 0; row < sums.count; ++row) {
      float* to = tile.sums + (sums.first + row) * tile.sums_stride + sums.channel;
      for (int lane = 0; lane < sums.width; lane += kLanes)
        store(to + lane, load(sums.values + row * sums.width + lane));
    }
  };
  AmxMultiplier(rows, count, vectors, tile_depth(tile.steps), tile, finish).run();
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
