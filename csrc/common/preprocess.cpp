#include "yolort/preprocess.h"

#include <algorithm>
#include <cmath>

namespace yolort {

Geometry place(Frame& frame, int input_width, int input_height, Placement placement) {
  const int width = placement.fit_width ? placement.fit_width : input_width;
  const int height = placement.fit_height ? placement.fit_height : input_height;
  require(frame.width > 0 && frame.height > 0 && width > 0 && height > 0, "sizes must be positive");
  const int64_t w = frame.width, h = frame.height;
  const double ratio = std::min(static_cast<double>(width) / w, static_cast<double>(height) / h);
  const auto fitted = [&](int64_t side, int64_t rounded_down) {
    return std::max<int64_t>(1, placement.round_nearest ? std::llrint(side * ratio) : rounded_down);
  };
  frame.fitted_width = width;
  frame.fitted_height = height;
  if (placement.letterbox && width * h < height * w) {
    frame.fitted_height = fitted(h, h * width / w);
  } else if (placement.letterbox) {
    frame.fitted_width = fitted(w, w * height / h);
  }
  require(frame.fitted_width <= input_width && frame.fitted_height <= input_height, "the frame overflows the input");
  frame.left = placement.corner ? 0 : (input_width - frame.fitted_width) / 2;
  frame.top = placement.corner ? 0 : (input_height - frame.fitted_height) / 2;
  const bool one_ratio = placement.letterbox && placement.one_ratio;
  return {one_ratio ? static_cast<float>(1 / ratio) : static_cast<float>(w) / frame.fitted_width,
          one_ratio ? static_cast<float>(1 / ratio) : static_cast<float>(h) / frame.fitted_height,
          static_cast<float>(frame.left),
          static_cast<float>(frame.top),
          static_cast<float>(w),
          static_cast<float>(h)};
}

YuvMatrix yuv_matrix(double red, double blue, bool full_range) {
  require(red > 0 && blue > 0 && red + blue < 0.9, "the luma weights are out of range");
  const auto fixed = [](double value) { return static_cast<int32_t>(std::lround(value * 65536)); };
  const double green = 1 - red - blue, chroma = full_range ? 1 : 255.0 / 224;
  const double red_v = 2 * (1 - red) * chroma, blue_u = 2 * (1 - blue) * chroma;
  return {full_range ? 0 : 16,           fixed(full_range ? 1 : 255.0 / 219), fixed(red_v),
          fixed(-blue_u * blue / green), fixed(-red_v * red / green),         fixed(blue_u)};
}

}  // namespace yolort
