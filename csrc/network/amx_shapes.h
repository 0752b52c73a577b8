// The shapes of AMX's tiles, as the instruction LDTILECFG reads them.
#pragma once

#include <cstdint>

namespace yolort::network::amx {

inline constexpr int kTiles = 8, kMostRows = 16, kMostRowBytes = 64;

struct alignas(64) Shapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

}  // namespace yolort::network::amx
