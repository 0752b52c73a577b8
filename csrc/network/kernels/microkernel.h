// The one matrix product behind every convolution: a few rows of inputs times a panel of weights, in registers.
// It knows nothing of images, packing or threads.
#pragma once

#include "network/kernels/fused_epilogue.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// A product says how one step multiplies. A step is 32 bits of a row: one float32, or a pair of 16-bit values.
// `Stored` is what tensors hold in a layer that uses it.
struct FloatProduct {
  using Element = float;
  using Stored = float;
  using Sums = Vector;
  static YOLORT_ALWAYS_INLINE Sums add(Sums sums, Integers a, Integers b) { return fma(Vector(a), Vector(b), sums); }
};

struct Int16Product {
  using Element = int16_t;
  using Stored = float;
  using Sums = Integers;
  // Each vector along the input channels is scaled to this Euclidean length. No element can then overflow 16 bits, and
  // by Cauchy-Schwarz no sum can overflow 32, whatever the values. So nothing is calibrated.
  static constexpr float kLength = 32700;
  static YOLORT_ALWAYS_INLINE Sums add(Sums sums, Integers a, Integers b) { return add_products(sums, a, b); }
};

#ifdef __AVX512BF16__
struct Bf16Product {
  using Element = Bf16;
  using Stored = Bf16;
  using Sums = Vector;
  static YOLORT_ALWAYS_INLINE Sums add(Sums sums, Integers a, Integers b) {
    asm volatile("vdpbf16ps %2, %1, %0"
                 : "+v"(sums)
                 : "v"(a), "v"(b));  // volatile keeps the order, which hides latency
    return sums;
  }
};
#endif

struct PairedProduct;

template <class Product>
constexpr bool kIsPaired = std::is_same_v<Product, PairedProduct>;

template <class Product>
constexpr bool kIsScaled = std::is_same_v<Product, Int16Product> || kIsPaired<Product>;

template <class Product>
constexpr bool kReadsWholeBlocks = kIsPaired<Product>;  // of channels, padding included

// Whether Int16Product also serves outside Winograd's method. Plain AVX-512 multiplies it no faster than float32, and
// bf16 needs no rounded copy.
#if defined(__AVX512BF16__) || (defined(__AVX512F__) && !defined(__AVX512VNNI__))
constexpr bool kDirectInt16 = false;
#else
constexpr bool kDirectInt16 = true;
#endif

// A panel is up to this many vectors of output channels. Its weights lie step by step, each step's vectors together.
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanel = kPanelVectors * kLanes;
constexpr int kVectorBytes = sizeof(Vector);

// On AVX2 a block of channels is two vectors. If the second is all padding, float32 products skip it and store zeros.
constexpr int kBlockVectors = kChannelBlock / kLanes;

template <class Product>
constexpr int kFewestVectors = std::is_same_v<Product, FloatProduct> ? 1 : kBlockVectors;

// As many rows as leave registers for one step's weights, or for a pair of steps'.
template <class Product>
constexpr int most_rows(int vectors) {
  if (kIsPaired<Product>) return vectors == kPanelVectors ? 5 : vectors == 3 ? 7 : 10;
  return vectors == kPanelVectors ? 6 : vectors == 3 ? 8 : vectors == 2 || kLanes == 8 ? 10 : 12;
}

// Rows whose steps lie side by side.
struct DenseRows {
  static constexpr int kRun = 1;
  const char* data;
  int64_t stride;  // in bytes

  YOLORT_ALWAYS_INLINE const char* at(int row, int64_t step) const { return data + row * stride + 4 * step; }
  DenseRows from(int row) const { return {at(row, 0), stride}; }
};

// The columns of a matrix, as rows.
struct TransposedRows {
  static constexpr int kRun = 1;
  const char* data;
  int64_t stride;  // in bytes, from one step to the next

  YOLORT_ALWAYS_INLINE const char* at(int row, int64_t step) const { return data + step * stride + 4 * row; }
  TransposedRows from(int row) const { return {at(row, 0), stride}; }
};

// Rows that are overlapping windows on an image. Each step has its own offset in bytes, and runs of `kSteps` steps lie
// side by side. A value is then loaded once for all the windows of a run that hold it.
template <int kStride, int kSteps>
struct WindowRows {
  static constexpr int kRun = kSteps;
  const char* data;
  const int* offsets;

  YOLORT_ALWAYS_INLINE const char* at(int row, int64_t step) const { return data + offsets[step] + row * kStride; }
  WindowRows from(int row) const { return {data + row * kStride, offsets}; }
};

// sums = start + rows * weights. For int16, that product is multiplied by both scales.
template <class Product>
struct Tile {
  const char* weights;
  int steps;
  const float* start;
  int64_t start_stride;  // 0 for a bias
  float* sums;
  int64_t sums_stride;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const int32_t* row_terms = nullptr;  // these two are for paired.h
  const int32_t* column_terms = nullptr;
  int row_scales_stride = 1;                           // and that of the row terms
  FusedEpilogue<typename Product::Stored> fused = {};  // which takes the sums instead, if it has an output
  // What is needed next comes from main memory, so it is asked for meanwhile. By default it is the next weights.
  const char* ahead = nullptr;
  int ahead_bytes = 0;
  int ahead_step = 0;  // the bytes of it for each step of each microkernel
};

template <class Product, int kRows, int kVectors, class Rows>
YOLORT_ALWAYS_INLINE void accumulate(typename Product::Sums (&sums)[kRows][kVectors], const Rows rows,
                                     const Tile<Product>& tile) {
  constexpr bool kScaled = kIsScaled<Product>;
  constexpr int kRun = kVectors == 1 ? Rows::kRun : 1;  // where loads are scarce and registers are not
  YOLORT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    YOLORT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kScaled) sums[row][v] = splat_bits(0);
      if constexpr (!kScaled) sums[row][v] = load(tile.start + row * tile.start_stride + v * kLanes);
    }
  }
  const char *weights = tile.weights, *ahead = tile.ahead;
  const int64_t steps = tile.steps, ahead_step = tile.ahead_step;
  int64_t step = 0;
  do {
    if constexpr (kVectors >= kPanelVectors / 2 + 1 || Rows::kRun > 1) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (kLanes == 16 && kRun * kVectors > 2) __builtin_prefetch(ahead + kRun * ahead_step / 2, 0, 2);
      ahead += kRun * ahead_step;
    }
    YOLORT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      Integers column[kVectors];
      YOLORT_UNROLL
      for (Integers& vector : column) vector = read<Integers>(weights), weights += kVectorBytes;
      if constexpr (kVectors < kBlockVectors) weights += kVectorBytes;
      YOLORT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Integers value = splat_bits(read<int32_t>(rows.at(row, step) + 4 * i));
        YOLORT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[row][v] = Product::add(sums[row][v], value, column[v]);
      }
    }
  } while ((step += kRun) < steps);
}

template <class Product, int kRows, int kVectors, class Rows>
__attribute__((noinline, flatten)) void microkernel(const Rows rows, const Tile<Product>& tile) {
  constexpr bool kScaled = kIsScaled<Product>;
  typename Product::Sums sums[kRows][kVectors];
  // On AVX2 a row of results is one cache line. Fetching it now keeps its stores from holding up the next sums.
  if (kLanes == 8 && tile.fused.output) {
    YOLORT_UNROLL
    for (int row = 0; row < kRows; ++row) __builtin_prefetch(tile.fused.output + row * tile.fused.pitch, 1);
  }
  if constexpr (kIsPaired<Product>) {
    Product::accumulate(sums, rows, tile);
  } else {
    accumulate(sums, rows, tile);
  }
  const Tile<Product> end = tile;  // a copy, which the stores below cannot change
  constexpr int kStored = std::max(kVectors, kBlockVectors);
  Vector results[kRows][kStored] = {};
  YOLORT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    YOLORT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kScaled) {
        results[row][v] =
            fma(to_floats(sums[row][v]) * splat(end.row_scales[row * end.row_scales_stride]),
                load(end.column_scales + v * kLanes), load(end.start + row * end.start_stride + v * kLanes));
      } else {
        results[row][v] = sums[row][v];
      }
    }
  }
  if constexpr (!kScaled || kDirectInt16 || kIsPaired<Product>) {
    if (end.fused.output) return end.fused.finish(results);
  }
  YOLORT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    YOLORT_UNROLL
    for (int v = 0; v < kStored; ++v) store(end.sums + row * end.sums_stride + v * kLanes, results[row][v]);
  }
}

// Windows have only the tallest microkernel and the shortest, which keeps the compiler's work down.
template <class Product, int kVectors, int kRows = most_rows<Product>(kVectors), class Rows>
YOLORT_ALWAYS_INLINE void microkernel_for(int count, const Rows& rows, const Tile<Product>& tile) {
  if (count == kRows) return microkernel<Product, kRows, kVectors>(rows, tile);
  if constexpr (kRows > 1) microkernel_for<Product, kVectors, Rows::kRun == 1 ? kRows - 1 : 1>(count, rows, tile);
}

// Any number of rows times one panel of `vectors`. The weights after this tile's are fetched meanwhile.
// It advances `tile`'s pointers, so a tile serves one call; a null one stays null. Copying the tile would wait for the
// stores that made it, and so for every result that was stored before those.
template <class Product, int kVectors = kPanelVectors, class Rows>
void multiply(Rows rows, int count, int vectors, Tile<Product>& tile) {
  if constexpr (kVectors > kFewestVectors<Product>) {
    if (vectors < kVectors) return multiply<Product, kVectors - 1>(rows, count, vectors, tile);
  }
  constexpr int kMost = most_rows<Product>(kVectors);
  const int parts = divided_up(count, kMost), shorter = count / parts, longer_parts = count % parts;
  const int weight_bytes = tile.steps * std::max(kVectors, kBlockVectors) * kVectorBytes;
  tile.ahead_step =
      tile.ahead ? divided_up(tile.ahead_bytes, parts * tile.steps) : divided_up(kVectors * kVectorBytes, parts);
  if (!tile.ahead) tile.ahead = tile.weights + weight_bytes;
  for (int part = 0, left = count; left > 0; ++part) {
    int taken = shorter + (part < longer_parts), passed = taken;
    if constexpr (Rows::kRun > 1) {  // the last microkernel overlaps the one before it
      taken = count >= kMost ? kMost : 1;
      passed = left == taken ? taken : std::min(taken, left - taken);
    }
    microkernel_for<Product, kVectors>(taken, rows, tile);
    left -= passed;
    rows = rows.from(passed);
    tile.start += passed * tile.start_stride;
    tile.sums += passed * tile.sums_stride;
    if constexpr (kIsScaled<Product>) tile.row_scales += passed * tile.row_scales_stride;
    if constexpr (kIsPaired<Product>) tile.row_terms += passed * tile.row_scales_stride;
    tile.fused.advance(passed, 0);
    tile.ahead += tile.steps * tile.ahead_step;
  }
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
