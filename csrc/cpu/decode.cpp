#include "yolort/decode.h"

#include "common/candidates.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

// Marks each of `count` boxes that has a value of at least `floor` among `entries` entries from `values`.
template <class T>
YOLORT_INLINE void mark(const T* values, int entries, int64_t entry_stride, int count, int64_t box_stride, float floor,
                        float* __restrict marks) {
  if (entry_stride == 1 && entries > 1) {
    for (int i = 0; i < count; ++i) {
      int reached = 0;
      for (int entry = 0; entry < entries; ++entry) reached |= to_float(values[i * box_stride + entry]) >= floor;
      marks[i] = reached;
    }
    return;
  }
  for (int i = 0; i < count; ++i) marks[i] = to_float(values[i * box_stride]) >= floor;
  for (int entry = 1; entry < entries; ++entry) {
    const T* plane = values + entry * entry_stride;
    for (int i = 0; i < count; ++i) marks[i] = to_float(plane[i * box_stride]) >= floor ? 1 : marks[i];
  }
}

// Nearly every box fails on its objectness, or with none on all its classes. A first pass marks the few that may not.
YOLORT_VECTORISED void mark_likely(const Prediction first, const Head& head, int classes, float floor, float* marks) {
  const Branch branch = head.layout.has_objectness ? kObjectnessBranch : kClassBranch;
  const int entries = head.layout.has_objectness ? 1 : classes;
  const Values values = first.branch(branch);
  const int64_t stride = head.branch[branch].cell_stride;
  if (values.half) {
    mark(static_cast<const Half*>(values.data), entries, values.stride, cells(head), stride, floor, marks);
  } else {
    mark(static_cast<const float*>(values.data), entries, values.stride, cells(head), stride, floor, marks);
  }
}

YOLORT_VECTORISED void decode_image(const Heads& heads, Thresholds thresholds, int image, float* best,
                                    Record* records) {
  const Scorer scorer(heads, thresholds, image);
  for (int h = 0; h < heads.count; ++h) {
    const Head& head = heads.head[h];
    const float floor = value_floor(head.layout, scorer.settings.conf);
    for (int anchor = 0; anchor < head.anchors; ++anchor) {
      const int first = head.first_box + anchor * cells(head);
      mark_likely({heads, image, h, anchor, 0}, head, heads.classes, floor, best + first);
      for (int cell = 0; cell < cells(head); ++cell) {
        if (best[first + cell] == 0) continue;
        best[first + cell] = scorer.decode({heads, image, h, anchor, cell}, records[first + cell]);
      }
    }
  }
}

}  // namespace

void decode(const Heads& heads, Thresholds thresholds, Candidates candidates) {
  for (int image = 0; image < heads.batch; ++image) {
    const int64_t first = static_cast<int64_t>(image) * heads.boxes;
    decode_image(heads, thresholds, image, candidates.best + first, candidates.records + first);
  }
}

}  // namespace yolort::cpu
