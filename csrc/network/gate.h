// Finds the pixels at which a head's scores pass, so that its other branches need be computed only there.
#pragma once

#include <algorithm>

#include "network/layer.h"

namespace yolort::network {

class Gate {
 public:
  // Above this share of the pixels, Winograd's method on all of them is as fast as direct products on some.
  static constexpr double kMostShare = 0.25;

  void find_passing(const float* scores, const View& view, float threshold) {
    passing_.clear();
    for (int pixel = 0; pixel < view.pixels(); ++pixel, scores += view.pitch) {
      int passes = 0;
      for (int channel = 0; channel < view.channels; ++channel) passes |= scores[channel] >= threshold;
      if (passes) passing_.push_back(pixel);
    }
  }

  // Those within `reach` of a passing pixel, in order; or null if they are too many. A branch's earlier layers have the
  // longer reach, so no dense layer follows a sparse one.
  const std::vector<int>* pixels_near(const View& view, int reach) {
    const double most = kMostShare * view.pixels();
    if (passing_.size() > most) return nullptr;
    is_near_.assign(view.pixels(), false);
    for (int pixel : passing_) {
      const int row = pixel / view.columns, column = pixel % view.columns;
      for (int y = std::max(row - reach, 0); y <= std::min(row + reach, view.rows - 1); ++y) {
        char* line = is_near_.data() + y * view.columns;
        std::fill(line + std::max(column - reach, 0), line + std::min(column + reach + 1, view.columns), true);
      }
    }
    near_.clear();
    for (int pixel = 0; pixel < view.pixels(); ++pixel) {
      if (is_near_[pixel]) near_.push_back(pixel);
    }
    return near_.size() > most ? nullptr : &near_;
  }

 private:
  std::vector<int> passing_, near_;
  std::vector<char> is_near_;
};

}  // namespace yolort::network
