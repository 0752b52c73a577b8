#include "yolort/paint.h"

#include <algorithm>
#include <vector>

#include "common/math.h"

namespace yolort::cpu {
namespace {

void blend(const Plane& plane, int x, int y, int value, int share) {
  uint8_t& sample = const_cast<uint8_t&>(plane.data[y * plane.row_stride + x * plane.pixel_stride]);
  sample = (sample * (255 - share) + value * share + 127) / 255;
}

}  // namespace

void paint(const Frame& frame, Colour colour, const Coverage& given) {
  const Coverage coverage = given;  // these copies cannot be changed by the stores
  const std::array planes{frame.planes[0], frame.planes[1], frame.planes[2]};
  const bool is_yuv = frame.is_yuv;
  const int left = std::max(coverage.left, 0), top = std::max(coverage.top, 0);
  const int right = std::min<int64_t>(int64_t{coverage.left} + coverage.width, frame.width);
  const int bottom = std::min<int64_t>(int64_t{coverage.top} + coverage.height, frame.height);
  const auto share_at = [&](int x, int y) -> int {
    const Plane& values = coverage.values;
    return values.data[(y - coverage.top) * values.row_stride + (x - coverage.left) * values.pixel_stride];
  };
  for (int y = top; y < bottom; ++y) {
    for (int x = left; x < right; ++x) {
      const int share = share_at(x, y);
      if (share == 0) continue;
      blend(planes[0], x, y, colour[0], share);
      if (is_yuv) continue;
      blend(planes[1], x, y, colour[1], share);
      blend(planes[2], x, y, colour[2], share);
    }
  }
  if (!is_yuv || left >= right || top >= bottom) return;
  // A chroma sample takes the mean coverage of its four pixels.
  const auto inside = [&](int x, int y) {
    return x >= left && x < right && y >= top && y < bottom ? share_at(x, y) : 0;
  };
  for (int y = top / 2 * 2; y < bottom; y += 2) {
    for (int x = left / 2 * 2; x < right; x += 2) {
      const int share = (inside(x, y) + inside(x + 1, y) + inside(x, y + 1) + inside(x + 1, y + 1)) / 4;
      if (share == 0) continue;
      blend(planes[1], x / 2, y / 2, colour[1], share);
      blend(planes[2], x / 2, y / 2, colour[2], share);
    }
  }
}

// In bands of rows, so that a long diagonal line costs no more than its length.
void stroke(const Frame& frame, Colour colour, float x0, float y0, float x1, float y1, float thickness) {
  constexpr int kBand = 8;  // even, so that no chroma sample is painted twice
  const float dx = x1 - x0, dy = y1 - y0, reach = thickness / 2 + 0.5f, squared_length = dx * dx + dy * dy;
  if (!is_finite(squared_length + x0 + y0 + reach)) return;
  const auto within = [](float value, int side) { return static_cast<int>(clamped<float>(value, 0, side)); };
  const auto x_at = [&](float y, float level) {
    return x0 + dx * (dy == 0 ? level : clamped((y - y0) / dy, 0.f, 1.f));
  };
  const int end = within(larger(y0, y1) + reach + 1, frame.height);
  std::vector<uint8_t> shares;
  for (int top = within(smaller(y0, y1) - reach, frame.height) / 2 * 2; top < end; top += kBand) {
    const float above = x_at(top - reach, 0), below = x_at(top + kBand + reach, 1);
    const int left = within(smaller(above, below) - reach, frame.width);
    const int width = std::max(within(larger(above, below) + reach + 1, frame.width) - left, 0);
    shares.resize(size_t{kBand} * width);
    for (int row = 0; row < kBand; ++row) {
      for (int column = 0; column < width; ++column) {
        const float x = left + column + 0.5f - x0, y = top + row + 0.5f - y0;
        const float along = smaller(larger((x * dx + y * dy) / squared_length, 0.f), 1.f);
        const float off_x = x - along * dx, off_y = y - along * dy;
        shares[row * width + column] = 255 * smaller(larger(reach - sqrtf(off_x * off_x + off_y * off_y), 0.f), 1.f);
      }
    }
    paint(frame, colour, {{shares.data(), width, 1}, left, top, width, kBand});
  }
}

}  // namespace yolort::cpu
