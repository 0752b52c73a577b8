#include "yolort/augment.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

// An output pixel lies `weight` of the way from source pixel `first` to the next. Pixels -1, `side` and `side` + 1 are
// the fill.
struct Tap {
  int32_t first;
  float weight;
};

Tap tap_at(int64_t index, AxisMap map, int64_t side) {
  const double position = std::clamp((index + 0.5 - map.offset) / map.scale - 0.5, -1.0, static_cast<double>(side));
  const double first = std::floor(position);
  return {static_cast<int32_t>(first), static_cast<float>(position - first)};
}

YOLORT_VECTORISED void blend_rows(const uint8_t* upper, const uint8_t* lower, float weight, int64_t count,
                                  float* __restrict row) {
  for (int64_t i = 0; i < count; ++i) row[i] = upper[i] + weight * (lower[i] - upper[i]);
}

// A pixel is moved as four floats, which is one instruction. Both rows have room for the spare one.
YOLORT_VECTORISED void blend_columns(const float* row, const Tap* taps, int64_t width, float* __restrict levels) {
  using Pixel = float __attribute__((vector_size(16)));
  for (int64_t x = 0; x < width; ++x) {
    Pixel left, right;
    std::memcpy(&left, row + int64_t{3} * taps[x].first, sizeof(Pixel));
    std::memcpy(&right, row + int64_t{3} * taps[x].first + 3, sizeof(Pixel));
    const Pixel blended = left + taps[x].weight * (right - left);
    std::memcpy(levels + 3 * x, &blended, sizeof(Pixel));
  }
}

inline uint8_t to_byte(float level) { return static_cast<int32_t>(level + 0.5f); }

YOLORT_VECTORISED void to_bytes(const float* levels, int64_t count, uint8_t* __restrict bytes) {
  for (int64_t i = 0; i < count; ++i) bytes[i] = to_byte(levels[i]);
}

// By value, unlike std::min and std::max, so that the loop below has no branch.
inline float lesser(float a, float b) { return a < b ? a : b; }
inline float greater(float a, float b) { return a > b ? a : b; }

// How far a channel falls below the value, as a share of the chroma. Hues are in sixths of a turn, from -1 to 11, and
// `own` is the channel's: it is full within one sixth of that hue, and lowest beyond two.
inline float fall(float hue, float own) {
  const float distance = lesser(std::fabs(hue - own), std::fabs(hue - own - 6));
  return lesser(greater(lesser(distance, std::fabs(distance - 6)) - 1, 0), 1);
}

YOLORT_VECTORISED void recolour_pixels(const uint8_t* source, int64_t pixels, float sixths, float saturation,
                                       float exposure, uint8_t* __restrict target) {
  for (int64_t i = 0; i < 3 * pixels; i += 3) {
    const float red = source[i], green = source[i + 1], blue = source[i + 2];
    const float value = greater(red, greater(green, blue)), chroma = value - lesser(red, lesser(green, blue));
    const float sector = value == red ? 0.0f : value == green ? 2.0f : 4.0f;
    const float lean = value == red ? green - blue : value == green ? blue - red : red - green;
    const float hue = sector + lean / greater(chroma, 1) + sixths;
    const float new_value = lesser(value * exposure, 255);
    const float new_chroma = new_value * lesser(chroma / greater(value, 1) * saturation, 1);
    target[i] = to_byte(new_value - new_chroma * fall(hue, 0));
    target[i + 1] = to_byte(new_value - new_chroma * fall(hue, 2));
    target[i + 2] = to_byte(new_value - new_chroma * fall(hue, 4));
  }
}

YOLORT_VECTORISED void blend_bytes(const uint8_t* first, const uint8_t* second, int64_t bytes, float share,
                                   uint8_t* __restrict target) {
  for (int64_t i = 0; i < bytes; ++i) target[i] = to_byte(second[i] + share * (first[i] - second[i]));
}

}  // namespace

void warp(RgbImage<const uint8_t> source, AxisMap x, AxisMap y, uint8_t fill, RgbImage<uint8_t> target) {
  for (const AxisMap map : {x, y}) {
    require(std::isfinite(map.scale) && map.scale != 0 && std::isfinite(map.offset),
            "the scale and the offset must be finite, and the scale not zero");
  }
  if (target.width == 0) return;
  std::vector<Tap> columns(target.width);
  for (int64_t i = 0; i < target.width; ++i) columns[i] = tap_at(i, x, source.width);
  const auto [leftmost, rightmost] = std::minmax({columns.front().first, columns.back().first});
  const int64_t begin = 3 * std::max<int64_t>(leftmost, 0), end = 3 * std::min(rightmost + int64_t{2}, source.width);

  const std::vector<uint8_t> outside(3 * source.width, fill);
  const auto source_row = [&](int64_t row) {
    return row < 0 || row >= source.height ? outside.data() : source.data + 3 * source.width * row;
  };
  std::vector<float> padded_row(3 * (source.width + 3) + 1, fill), levels(3 * target.width + 1);
  float* const row = padded_row.data() + 3;
  for (int64_t i = 0; i < target.height; ++i) {
    const Tap tap = tap_at(i, y, source.height);
    const uint8_t *upper = source_row(tap.first), *lower = source_row(tap.first + int64_t{1});
    blend_rows(upper + begin, lower + begin, tap.weight, end - begin, row + begin);
    blend_columns(row, columns.data(), target.width, levels.data());
    to_bytes(levels.data(), 3 * target.width, target.data + 3 * target.width * i);
  }
}

void recolour(const uint8_t* source, int64_t pixels, ColourChange change, uint8_t* target) {
  require(std::isfinite(change.hue), "the hue must be finite");
  for (const float factor : {change.saturation, change.exposure}) {
    require(std::isfinite(factor) && factor >= 0, "saturation and exposure must be finite and not negative");
  }
  const float sixths = 6 * (change.hue - std::floor(change.hue));
  recolour_pixels(source, pixels, sixths, change.saturation, change.exposure, target);
}

void blend(const uint8_t* first, const uint8_t* second, int64_t bytes, float share, uint8_t* target) {
  require(share >= 0 && share <= 1, "the share must be from 0 to 1");
  blend_bytes(first, second, bytes, share, target);
}

}  // namespace yolort::cpu
