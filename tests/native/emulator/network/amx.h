// Stands in for csrc/network/amx.h on a processor with AVX-512 bf16, so that the sanitizers see each row of each tile.
// It aborts where the processor would fault.
#pragma once

#include <immintrin.h>

#include <cstdlib>
#include <cstring>

#include "network/amx_shapes.h"

namespace yolort::network::amx {

struct Registers {
  Shapes shapes;
  int32_t tiles[kTiles][kMostRows][kMostRowBytes / 4];
};

inline thread_local Registers registers;

inline void expect(bool condition) {
  if (!condition) std::abort();
}

inline bool enable() { return true; }

inline void configure(const Shapes& shapes) {
  registers = {shapes, {}};
  for (int tile = 0; tile < kTiles; ++tile) {
    expect(shapes.rows[tile] <= kMostRows && shapes.row_bytes[tile] <= kMostRowBytes);
    expect(shapes.row_bytes[tile] % 4 == 0 && !shapes.rows[tile] == !shapes.row_bytes[tile]);
  }
}

inline void release() { registers.shapes = {}; }

inline int rows_of(int tile) {
  expect(registers.shapes.rows[tile] > 0);
  return registers.shapes.rows[tile];
}

template <int kTile>
void load(const void* from, int64_t stride) {
  for (int row = 0, rows = rows_of(kTile); row < rows; ++row) {
    const char* bytes = static_cast<const char*>(from) + row * stride;
    std::memcpy(registers.tiles[kTile][row], bytes, registers.shapes.row_bytes[kTile]);
  }
}

template <int kTile>
void store(void* to, int64_t stride) {
  for (int row = 0, rows = rows_of(kTile); row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride, registers.tiles[kTile][row], registers.shapes.row_bytes[kTile]);
  }
}

template <int kSums, int kLeft, int kRight>
__attribute__((no_sanitize("address", "undefined"))) void add_product() {
  auto& [shapes, tiles] = registers;
  expect(rows_of(kSums) == rows_of(kLeft) && shapes.row_bytes[kSums] == shapes.row_bytes[kRight]);
  expect(shapes.row_bytes[kLeft] == 4 * rows_of(kRight));
  for (int step = 0; step < shapes.rows[kRight]; ++step) {
    const auto right = __m512bh(_mm512_loadu_si512(tiles[kRight][step]));
    for (int row = 0; row < shapes.rows[kSums]; ++row) {
      const auto left = __m512bh(_mm512_set1_epi32(tiles[kLeft][row][step]));
      _mm512_storeu_ps(tiles[kSums][row], _mm512_dpbf16_ps(_mm512_loadu_ps(tiles[kSums][row]), left, right));
    }
  }
}

}  // namespace yolort::network::amx
