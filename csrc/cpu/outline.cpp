#include "yolort/outline.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace yolort::cpu {
namespace {

using Polygon = std::vector<Corner>;

// The borders of a mask, each with the set pixels on its right.
std::vector<Polygon> borders(const uint8_t* mask, int width, int height) {
  const auto is_set = [&](int x, int y) {
    return x >= 0 && y >= 0 && x < width && y < height && mask[int64_t{y} * width + x];
  };
  std::vector<bool> is_followed(int64_t{width} * height);  // a pixel's top edge
  std::vector<Polygon> found;
  for (int top = 0; top < height; ++top) {
    for (int left = 0; left < width; ++left) {
      if (!is_set(left, top) || is_set(left, top - 1) || is_followed[int64_t{top} * width + left]) continue;
      Polygon& border = found.emplace_back();
      int x = left, y = top, dx = 1, dy = 0;
      do {
        if (dx == 1) is_followed[int64_t{y} * width + x] = true;
        x += dx, y += dy;
        const bool ahead_right = is_set(x + (dx - dy - 1) / 2, y + (dy + dx - 1) / 2);
        const bool ahead_left = is_set(x + (dx + dy - 1) / 2, y + (dy - dx - 1) / 2);
        if (ahead_right && !ahead_left) continue;
        border.push_back({x, y});
        const int turn = ahead_right ? -1 : 1;
        dx = -turn * std::exchange(dy, turn * dx);
      } while (x != left || y != top || dx != 1);
    }
  }
  return found;
}

// Douglas and Peucker's method. A border that would lose its area is left as it is.
Polygon simplified(const Polygon& border) {
  constexpr double kTolerance = 0.9;  // a staircase strays less than a pixel from its line
  const size_t count = border.size();
  std::vector<bool> is_kept(count);
  is_kept[0] = is_kept[count / 2] = true;
  std::vector<std::pair<size_t, size_t>> runs{{0, count / 2}, {count / 2, count}};
  while (!runs.empty()) {
    const auto [first, last] = runs.back();
    runs.pop_back();
    const Corner start = border[first], end = border[last % count];
    const double dx = end.x - start.x, dy = end.y - start.y, squared_length = std::max(dx * dx + dy * dy, 1.0);
    double furthest = kTolerance;
    size_t split = first;
    for (size_t i = first + 1; i < last; ++i) {
      const double x = border[i].x - start.x, y = border[i].y - start.y;
      const double along = std::clamp((x * dx + y * dy) / squared_length, 0.0, 1.0);
      const double distance = std::hypot(x - along * dx, y - along * dy);
      if (distance > furthest) furthest = distance, split = i;
    }
    if (split == first) continue;
    is_kept[split] = true;
    runs.insert(runs.end(), {{first, split}, {split, last}});
  }
  Polygon kept;
  for (size_t i = 0; i < count; ++i) {
    if (is_kept[i]) kept.push_back(border[i]);
  }
  return kept.size() < 4 ? border : kept;
}

}  // namespace

std::vector<Corner> outline(const uint8_t* mask, int width, int height) {
  Polygon whole;
  for (const Polygon& border : borders(mask, width, height)) {
    Polygon part = simplified(border);
    const Corner start = part[0];
    const auto distance = [&](const Corner& to) { return std::abs(to.x - start.x) + std::abs(to.y - start.y); };
    auto nearest = std::min_element(whole.begin(), whole.end(),
                                    [&](const Corner& a, const Corner& b) { return distance(a) < distance(b); });
    if (nearest != whole.end()) part.insert(part.end(), {start, *nearest++});
    whole.insert(nearest, part.begin(), part.end());
  }
  return whole;
}

}  // namespace yolort::cpu
