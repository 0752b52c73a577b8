#include "network/gate.h"

#include <algorithm>

#include "common/math.h"
#include "cpu/vectorised.h"

namespace yolort::network {
namespace {

YOLORT_VECTORISED void mark_passing(const float* scores, int channels, int pixels, float threshold, char* marks) {
  for (int pixel = 0; pixel < pixels; ++pixel, scores += channels) {
    int passes = 0;
    for (int channel = 0; channel < channels; ++channel) passes |= scores[channel] >= threshold;
    marks[pixel] = passes;
  }
}

}  // namespace

// Each thread reads the scores that it wrote.
void Gate::find_passing(ThreadPool& pool, const float* scores, const View& view, float threshold) {
  marks_.resize(view.pixels());
  pool.run(pool.threads(), [&](int part, int) {
    const int64_t pixels = view.pixels(), first = pixels * part / pool.threads();
    const int count = pixels * (part + 1) / pool.threads() - first;
    mark_passing(scores + first * view.channels, view.channels, count, threshold, marks_.data() + first);
  });
  list_marked(passing_);
}

const std::vector<int>* Gate::pixels_near(const View& view, int reach) {
  const double most = kMostShare * view.pixels();
  if (passing_.size() > most) return nullptr;
  marks_.assign(view.pixels(), false);
  for (int pixel : passing_) {
    const int row = pixel / view.columns, column = pixel % view.columns;
    mark(view, column - reach, row - reach, column + reach + 1, row + reach + 1);
  }
  list_marked(needed_);
  return needed_.size() > most ? nullptr : &needed_;
}

const std::vector<int>* Gate::pixels_in(const View& view, const std::vector<Box>& regions, int reach) {
  const auto place = [](float fraction, int side) { return smaller(larger(fraction, 0.f), 1.f) * side; };
  marks_.assign(view.pixels(), false);
  for (const Box& box : regions) {
    mark(view, std::floor(place(box.left, view.columns)) - reach, std::floor(place(box.top, view.rows)) - reach,
         std::ceil(place(box.right, view.columns)) + reach, std::ceil(place(box.bottom, view.rows)) + reach);
  }
  list_marked(needed_);
  return &needed_;
}

void Gate::mark(const View& view, int left, int top, int right, int bottom) {
  left = std::max(left, 0);
  right = std::min(right, view.columns);
  for (int y = std::max(top, 0); left < right && y < std::min(bottom, view.rows); ++y) {
    std::fill_n(marks_.data() + y * view.columns + left, right - left, true);
  }
}

void Gate::list_marked(std::vector<int>& pixels) const {
  pixels.clear();
  for (size_t pixel = 0; pixel < marks_.size(); ++pixel) {
    if (marks_[pixel]) pixels.push_back(pixel);
  }
}

}  // namespace yolort::network
