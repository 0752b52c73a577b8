// Scores: decode writes a box's record with them, and NMS lists the record's candidates with them.
#pragma once

#include "common/box_coding.h"
#include "common/prediction.h"
#include "yolort/decode.h"

namespace yolort {

// Descending keys give the order of NMS: the score, then the lower box, then the lower class. Each is unique and not 0.
using Key = unsigned long long;

YOLORT_INLINE Key key_of(float score, int box, int label, int classes) {
  return static_cast<Key>(bits_as<uint32_t>(score)) << 32 | ~(static_cast<uint32_t>(box) * classes + label);
}
YOLORT_INLINE float score_of(Key key) { return bits_as<float>(static_cast<uint32_t>(key >> 32)); }
YOLORT_INLINE int box_of(Key key, int classes) { return ~static_cast<uint32_t>(key) / classes; }
YOLORT_INLINE int label_of(Key key, int classes) { return ~static_cast<uint32_t>(key) % classes; }

// An image's settings, made safe.
YOLORT_INLINE Settings settings_of(Thresholds thresholds, int image) {
  Settings settings = thresholds.settings[image];
  settings.conf = larger(settings.conf, 0.f);
  settings.iou = larger(settings.iou, 0.f);
  settings.max_det = smaller(larger(settings.max_det, 0.f), 1e9f);
  return settings;
}

// No value below this gives a probability above `probability`: the logistic is below e^x.
YOLORT_INLINE float value_floor(const Layout& layout, float probability) {
  return layout.activated ? probability * 0.999f : logf(probability) - 1e-3f;
}

YOLORT_INLINE RotatedBox rotated_box(const Record& record) { return turned(record.box, record.angle); }

// Scores the boxes of one image.
class Scorer {
 public:
  YOLORT_INLINE Scorer(const Heads& heads, Thresholds thresholds, int image)
      : settings(settings_of(thresholds, image)),
        heads_(heads),
        class_conf_(thresholds.class_conf + static_cast<int64_t>(image) * heads.classes),
        image_(image) {}

  // Returns the box's best passing score and fills `out`, or returns 0. A box that is not finite never passes.
  YOLORT_INLINE float decode(const Prediction& prediction, Record& out) const {
    const Head& head = heads_.head[prediction.head];
    const float objectness =
        head.layout.has_objectness ? probability(head.layout, prediction.branch(kObjectnessBranch)[0]) : 1;
    if (!(objectness > settings.conf)) return 0;
    const Values values = prediction.branch(kClassBranch);
    Record record{{}, objectness, 0, -1, 0, {0, 0}};
    float best;
    if (heads_.tree) {
      best = settings.tree_subset > 0 ? score_subset(values, record) : descend(values, record);
    } else {
      if (head.layout.softmax) {
        const Softmax softmax = softmax_of(values, 0, heads_.classes);
        record.factor /= softmax.sum;
        record.shift = softmax.shift;
      }
      best =
          settings.multi_label > 0 ? score_all(head.layout, values, record) : score_best(head.layout, values, record);
    }
    if (best == 0) return 0;
    record.box = decode_box(head, prediction);
    if (heads_.extra.kind == ExtraKind::kAngle) {
      record.angle = decode_angle(heads_.extra, prediction);
      record.box = swung(record.box, record.angle, head, prediction.cell);
    }
    if (!is_finite(record.box)) return 0;
    out = record;
    return best;
  }

  // Calls visit(key) for each candidate of a box whose `best` is above 0.
  template <class Visit>
  YOLORT_INLINE void for_each_key(int box, float best, const Record& record, Visit visit) const {
    const int classes = heads_.classes;
    if (record.label >= 0) return visit(key_of(best, box, smaller(record.label, classes - 1), classes));
    const Prediction prediction = locate(heads_, image_, box);
    const Layout& layout = heads_.head[prediction.head].layout;
    const Values values = prediction.branch(kClassBranch);
    for (int word = 0; word < 2; ++word) {
      for (uint64_t bits = record.mask[word]; bits; bits &= bits - 1) {
        for (int k = word * 64 + lowest_bit(bits); k < classes; k += 128) {
          const float score = heads_.tree ? path_score(values, record, k) : flat_score(layout, record, values[k]);
          if (passes(score, k)) visit(key_of(score, box, k, classes));
        }
      }
    }
  }

  const Settings settings;

 private:
  YOLORT_INLINE bool passes(float score, int k) const {
    return score > settings.conf && score > class_conf_[k] && score < INFINITY;
  }

  YOLORT_INLINE static void mark(Record& record, int k) {
    const uint64_t bit = uint64_t{1} << (k & 63);
    record.mask[0] |= k & 64 ? 0 : bit;
    record.mask[1] |= k & 64 ? bit : 0;
  }

  YOLORT_INLINE static float flat_score(const Layout& layout, const Record& record, float value) {
    return record.factor * (layout.softmax ? exponential(value - record.shift) : probability(layout, value));
  }

  YOLORT_INLINE float path_score(const Values& values, const Record& record, int k) const {
    return times_path(heads_, values, k, record.factor, larger(class_conf_[k], settings.conf));
  }

  // A bit for each of kRun classes from `first` whose value reaches `floor`. Their loads are in flight together.
  static constexpr int kRun = 16;
  template <class T>
  YOLORT_INLINE uint32_t reaching(const Values& values, int first, float shift, float floor) const {
    const T* value = static_cast<const T*>(values.data) + first * values.stride;
    const auto bit = [&](int i) {
      return static_cast<uint32_t>(to_float(value[i * values.stride]) - shift >= floor) << i;
    };
    uint32_t bits = 0;
    if (first + kRun <= heads_.classes) {
      for (int i = 0; i < kRun; ++i) bits |= bit(i);
    } else {
      for (int i = 0; i < heads_.classes - first; ++i) bits |= bit(i);
    }
    return bits;
  }

  YOLORT_INLINE float score_all(const Layout& layout, const Values& values, Record& record) const {
    const float floor = value_floor(layout, settings.conf / record.factor);
    float best = 0;
    for (int first = 0; first < heads_.classes; first += kRun) {
      uint32_t likely = values.half ? reaching<Half>(values, first, record.shift, floor)
                                    : reaching<float>(values, first, record.shift, floor);
      for (; likely; likely &= likely - 1) {
        const int k = first + lowest_bit(likely);
        const float score = flat_score(layout, record, values[k]);
        if (!passes(score, k)) continue;
        mark(record, k);
        record.label = best == 0 ? k : -1;  // with only one class, NMS need not read the head again
        best = larger(score, best);
      }
    }
    return best;
  }

  YOLORT_INLINE int largest(const Values& values, int begin, int end) const {
    int found = begin;
    float top = -INFINITY;
    for (int k = begin; k < end; ++k) {
      const float value = values[k];
      found = value > top ? k : found;
      top = larger(value, top);
    }
    return found;
  }

  YOLORT_INLINE float score_best(const Layout& layout, const Values& values, Record& record) const {
    record.label = largest(values, 0, heads_.classes);
    const float score = flat_score(layout, record, values[record.label]);
    return passes(score, record.label) ? score : 0;
  }

  // The label is the deepest class on the likeliest path that is above tree_conf, or its root. The score is objectness.
  YOLORT_INLINE float descend(const Values& values, Record& record) const {
    float path = 1;
    for (int begin = 0; begin >= 0; begin = tree_node(heads_, record.label).first_child) {
      const int end = tree_node(heads_, begin).group_end;
      path /= softmax_of(values, begin, end).sum;
      if (begin > 0 && !(path > settings.tree_conf)) break;
      record.label = largest(values, begin, end);
    }
    return passes(record.factor, record.label) ? record.factor : 0;
  }

  YOLORT_INLINE float score_subset(const Values& values, Record& record) const {
    float best = 0;
    for (int k = 0; k < heads_.classes; ++k) {
      if (!(class_conf_[k] < record.factor)) continue;
      const float score = path_score(values, record, k);
      if (!passes(score, k)) continue;
      mark(record, k);
      if (score > best && !(settings.multi_label > 0)) record.label = k;
      best = larger(score, best);
    }
    return best;
  }

  const Heads& heads_;
  const float* class_conf_;
  int image_;
};

}  // namespace yolort
