// A mask as one polygon, which is the only form that YOLO's labels have.
#pragma once

#include <cstdint>
#include <vector>

namespace yolort::cpu {

struct Corner {
  int32_t x, y;
};

// Each border, of a part or of a hole, is followed along the pixels' edges and then simplified to within a pixel. Each
// is joined to the nearest corner of those before it by a bridge of no width. Empty if no pixel is set.
std::vector<Corner> outline(const uint8_t* mask, int width, int height);

}  // namespace yolort::cpu
