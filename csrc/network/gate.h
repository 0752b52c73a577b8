// Finds the pixels at which a layer is needed: around a head's passing scores, or inside the boxes that were found.
#pragma once

#include <vector>

#include "network/layer.h"

namespace yolort::network {

class Gate {
 public:
  // Above this share of the pixels, Winograd's method on all of them is as fast as direct products on some.
  static constexpr double kMostShare = 0.25;

  void find_passing(ThreadPool& pool, const float* scores, const View& view, float threshold);

  // Those within `reach` of a passing pixel, in order; or null if they are too many. A branch's earlier layers have the
  // longer reach, so no dense layer follows a sparse one.
  const std::vector<int>* pixels_near(const View& view, int reach);

  // Those within `reach` of these boxes, which are in fractions of the view, in order.
  const std::vector<int>* pixels_in(const View& view, const std::vector<Box>& regions, int reach);

 private:
  void mark(const View& view, int left, int top, int right, int bottom);
  void list_marked(std::vector<int>& pixels) const;

  std::vector<int> passing_, needed_;
  std::vector<char> marks_;
};

}  // namespace yolort::network
