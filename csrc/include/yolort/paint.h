// Drawing on a host frame in its own layout, RGB or YUV, so that a video need not be converted to be drawn on.
#pragma once

#include <array>

#include "yolort/preprocess.h"

namespace yolort::cpu {

using Colour = std::array<uint8_t, 3>;  // a sample for each of the frame's planes

// How much of each pixel in a rectangle the paint covers, from 0 to 255. The rectangle may leave the frame.
struct Coverage {
  Plane values;
  int left, top, width, height;
};

// These write through the frame's planes.
void paint(const Frame& frame, Colour colour, const Coverage& coverage);
// A smooth line with round ends. A line of no length is a disc.
void stroke(const Frame& frame, Colour colour, float x0, float y0, float x1, float y1, float thickness);

}  // namespace yolort::cpu
