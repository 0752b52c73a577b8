// Cutting images into tasks, and finding the pixels under a window.
#pragma once

#include "network/kernels/vector.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// Enough tasks that threads end together, and few enough that taking one costs little beside doing it.
constexpr int kTasksAThread = 4;

// `least` tasks or a few more, so that each thread gets the same number; but no more than `most`.
inline int task_count(const Context& context, int least, int most) {
  const int threads = context.pool.threads();
  return std::min(rounded_up(std::max(least, 1), threads), most);
}

// Calls work(thread, first, end) for runs of `rows`, in parallel.
template <class Work>
void for_rows(const Context& context, int rows, const Work& work) {
  const int tasks = task_count(context, kTasksAThread * context.pool.threads(), rows);
  context.pool.run(
      tasks, [&](int task, int thread) { work(thread, boundary(rows, task, tasks), boundary(rows, task + 1, tasks)); });
}

struct Interval {
  int first, end;
};

// A matrix product's tasks: each is a strip of its rows, times a group of its panels.
struct Shares {
  int rows, fewest_strips, panels;
  int groups_a_thread;  // 0 where each task takes every panel
};

// Calls work(thread, rows, panels) for each task, in parallel.
template <class Work>
void share_out(const Context& context, const Shares& shares, const Work& work) {
  const int threads = context.pool.threads();
  const int groups = shares.groups_a_thread ? task_count(context, shares.groups_a_thread * threads, shares.panels) : 1;
  const int strips = groups >= threads ? shares.fewest_strips : task_count(context, shares.fewest_strips, shares.rows);
  context.pool.run(strips * groups, [&](int task, int thread) {
    const int strip = task % strips, group = task / strips;
    work(thread, Interval{boundary(shares.rows, strip, strips), boundary(shares.rows, strip + 1, strips)},
         Interval{boundary(shares.panels, group, groups), boundary(shares.panels, group + 1, groups)});
  });
}

// The pixels under a window of `kRows` by `kColumns`, with zeros for those outside the view. So no microkernel knows
// about padding. While the window stays inside the view, moving it costs one addition.
template <class Element, int kRows, int kColumns>
class Patch {
 public:
  Patch(const Element* data, const View& view, const Element* zeros) : data_(data), zeros_(zeros), view_(view) {}

  YOLORT_ALWAYS_INLINE void move_to(int top, int left) {
    const int64_t pitch = view_.pitch, corner = (int64_t{top} * view_.columns + left) * pitch;
    const bool inside = top >= 0 && left >= 0 && top + kRows <= view_.rows && left + kColumns <= view_.columns;
    shift_ = corner - corner_;
    if (inside && was_inside_) return;
    was_inside_ = inside, corner_ = corner, shift_ = 0;
    const unsigned rows = view_.rows, columns = view_.columns;
    for (int y = 0; y < kRows; ++y) {
      const unsigned end = static_cast<unsigned>(top + y) < rows ? columns : 0;
      const int64_t start = corner + int64_t{y} * view_.columns * pitch;
      for (int x = 0; x < kColumns; ++x) {
        pixels_[y][x] = static_cast<unsigned>(left + x) < end ? data_ + start + x * pitch : zeros_;
      }
    }
  }

  // Channel `c` of a pixel is `at(y, x)[shift() + c]`.
  YOLORT_ALWAYS_INLINE const Element* at(int y, int x) const { return pixels_[y][x]; }
  YOLORT_ALWAYS_INLINE int64_t shift() const { return shift_; }

 private:
  const Element *pixels_[kRows][kColumns], *data_, *zeros_;
  View view_;
  bool was_inside_ = false;
  int64_t corner_ = 0, shift_ = 0;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
