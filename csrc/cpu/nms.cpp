#include "yolort/nms.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "common/candidates.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

constexpr int kLanes = 16;

// Kept boxes of one class, a coordinate to an array. Unused lanes have no area, so they overlap nothing.
struct Lanes {
  float left[kLanes], top[kLanes], right[kLanes], bottom[kLanes];
  int used;
  int next;  // the class's earlier Lanes, or -1

  YOLORT_INLINE Box operator[](int i) const { return {left[i], top[i], right[i], bottom[i]}; }
};

YOLORT_VECTORISED bool is_suppressed(const Box box, const Lanes* pool, int newest, const Settings& settings) {
  const float threshold = settings.iou;
  for (; newest >= 0; newest = pool[newest].next) {
    const Lanes& kept = pool[newest];
    int overlapping = 0;
#pragma GCC unroll 1  // unrolled, it would not be vectorised
    for (int i = 0; i < kLanes; ++i) overlapping |= iou(kept[i], box) > threshold;
    if (overlapping && !(settings.diou_beta > 0)) return true;
    for (int i = 0; overlapping && i < kept.used; ++i) {
      if (suppresses(kept[i], box, settings)) return true;
    }
  }
  return false;
}

void add(const Box& box, std::vector<Lanes>& pool, int& newest) {
  if (newest < 0 || pool[newest].used == kLanes) {
    pool.push_back({{}, {}, {}, {}, 0, newest});
    newest = static_cast<int>(pool.size()) - 1;
  }
  Lanes& lanes = pool[newest];
  lanes.left[lanes.used] = box.left;
  lanes.top[lanes.used] = box.top;
  lanes.right[lanes.used] = box.right;
  lanes.bottom[lanes.used++] = box.bottom;
}

// The upright boxes that NMS has kept, in source pixels.
class UprightBoxes {
 public:
  UprightBoxes(const Settings& settings, const Geometry& geometry, int classes)
      : settings_(settings), geometry_(geometry), newest_(classes, -1) {}

  // Keeps a box, and gives its corners in the result, unless a kept box of its group suppresses it.
  std::optional<Box> keep(const Record& record, int group) {
    const Box box = to_source(record.box, geometry_);
    if (is_suppressed(box, pool_.data(), newest_[group], settings_)) return {};
    add(box, pool_, newest_[group]);
    return clipped(box, geometry_);
  }

 private:
  Settings settings_;
  Geometry geometry_;
  std::vector<Lanes> pool_;
  std::vector<int> newest_;
};

// The same for rotated boxes, which come in thousands from aerial images. A grid finds the kept boxes near one.
class RotatedBoxes {
 public:
  RotatedBoxes(const Settings& settings, const Geometry& geometry, const Heads& heads, size_t candidates)
      : threshold_(settings.iou),
        geometry_(geometry),
        side_(std::clamp<int>(std::sqrt(candidates) / 4, 1, 256)),
        cells_a_pixel_(static_cast<float>(side_) / std::max(heads.width, heads.height)),
        cells_(side_ * side_) {}

  std::optional<Box> keep(const Record& record, int group) {
    const Gaussian gaussian = gaussian_of(rotated_box(record));
    const Box reach = reach_of(gaussian, threshold_);
    const auto suppresses = [&](int index) {
      const Kept& rival = kept_[index];
      return rival.group == group && meet(rival.reach, reach) && probiou(rival.gaussian, gaussian) > threshold_;
    };
    bool is_free = true;
    for_each_cell(reach, [&](auto& cell) { is_free = is_free && std::none_of(cell.begin(), cell.end(), suppresses); });
    if (!is_free) return {};
    for_each_cell(reach, [&](auto& cell) { cell.push_back(kept_.size()); });
    kept_.push_back({reach, gaussian, group});
    return around(to_source(rotated_box(record), geometry_));
  }

 private:
  struct Kept {
    Box reach;
    Gaussian gaussian;
    int group;
  };

  int cell_at(float pixel) const { return smaller(larger(pixel * cells_a_pixel_, 0.f), side_ - 1.f); }

  template <class Visit>
  void for_each_cell(const Box& box, Visit visit) {
    for (int y = cell_at(box.top); y <= cell_at(box.bottom); ++y) {
      for (int x = cell_at(box.left); x <= cell_at(box.right); ++x) visit(cells_[y * side_ + x]);
    }
  }

  float threshold_;
  Geometry geometry_;
  int side_;  // of the grid, in cells
  float cells_a_pixel_;
  std::vector<std::vector<int>> cells_;
  std::vector<Kept> kept_;
};

// Keys in falling order. One counting pass spreads them over buckets, and a bucket is sorted only when it is reached.
class Ranking {
 public:
  explicit Ranking(const std::vector<Key>& keys) : keys_(keys.size()) {
    if (keys.empty()) return;
    Key bottom = ~Key{0};
    for (Key key : keys) top_ = larger(top_, key), bottom = smaller(bottom, key);
    while ((top_ - bottom) >> shift_ > 2 * keys.size()) ++shift_;
    ends_.resize(((top_ - bottom) >> shift_) + 2);
    for (Key key : keys) ++ends_[((top_ - key) >> shift_) + 1];
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    for (Key key : keys) keys_[ends_[(top_ - key) >> shift_]++] = key;
  }

  // For i = 0, 1, 2 and so on.
  Key operator[](uint32_t i) {
    if (i == sorted_) {
      sorted_ = ends_[(top_ - keys_[i]) >> shift_];
      if (sorted_ > i + 1) std::sort(keys_.begin() + i, keys_.begin() + sorted_, std::greater<>());
    }
    return keys_[i];
  }

 private:
  std::vector<Key> keys_;
  std::vector<uint32_t> ends_;  // of each bucket
  Key top_ = 0;
  int shift_ = 0;
  uint32_t sorted_ = 0;
};

}  // namespace

void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
         Detections detections) {
  std::vector<Key> keys;
  for (int image = 0; image < heads.batch; ++image) {
    const Scorer scorer(heads, thresholds, image);
    const float* best = candidates.best + static_cast<int64_t>(image) * heads.boxes;
    const Record* records = candidates.records + static_cast<int64_t>(image) * heads.boxes;
    keys.clear();
    for (int box = 0; box < heads.boxes; ++box) {
      if (best[box] > 0) scorer.for_each_key(box, best[box], records[box], [&](Key key) { keys.push_back(key); });
    }

    const int64_t first_row = static_cast<int64_t>(image) * detections.capacity;
    const int limit = std::min(static_cast<int>(scorer.settings.max_det), detections.capacity);
    int count = 0;
    const auto select = [&](auto kept) {
      Ranking ranking(keys);
      for (size_t i = 0; i < keys.size() && count < limit; ++i) {
        const Key key = ranking[i];
        const int label = label_of(key, heads.classes), index = box_of(key, heads.classes);
        const std::optional<Box> box = kept.keep(records[index], scorer.settings.agnostic > 0 ? 0 : label);
        if (!box) continue;
        detections.boxes[first_row + count] = *box;
        detections.scores[first_row + count] = score_of(key);
        if (detections.indices) detections.indices[first_row + count] = index;
        detections.classes[first_row + count++] = label;
      }
    };
    if (heads.extra.kind == ExtraKind::kAngle) {
      select(RotatedBoxes(scorer.settings, geometry[image], heads, keys.size()));
    } else {
      select(UprightBoxes(scorer.settings, geometry[image], heads.classes));
    }
    detections.counts[image] = count;
    std::fill_n(detections.boxes + first_row + count, detections.capacity - count, Box{});
    std::fill_n(detections.scores + first_row + count, detections.capacity - count, 0.f);
    std::fill_n(detections.classes + first_row + count, detections.capacity - count, -1);
    if (detections.indices) std::fill_n(detections.indices + first_row + count, detections.capacity - count, -1);
  }
}

}  // namespace yolort::cpu
