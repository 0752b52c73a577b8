// The convolution that reads the image. It has three channels, so its windows are read from planes as they lie.
#pragma once

#include <tuple>

#include "network/kernels/epilogue.h"
#include "network/kernels/kernel_of.h"
#include "network/kernels/packing.h"
#include "network/kernels/tiling.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// A line of the window is padded to whole runs of `kRun` steps.
template <class Product, int kStride, int kRun>
class FirstLayer final : public Layer {
 public:
  using Element = typename Product::Element;
  using Stored = typename Product::Stored;
  static constexpr int kPerStep = PackedFilter<Product>::kPerStep;

  struct Weights {
    Weights(const PackingContext& packing, const Operation& operation)
        : window(operation.filter->window),
          span(rounded_up(window.columns, kRun * kPerStep)),
          filter(packing, *operation.filter, operation.output.channels, 3 * window.rows * span,
                 [this](int k) { return k % span < window.columns ? k / span * window.columns + k % span : -1; }) {}

    Window window;
    int span;
    PackedFilter<Product> filter;
  };

  FirstLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : operation_(operation),
        operands_(operands),
        window_(weights.window),
        scale_(operation.pool ? 2 : 1),
        columns_(operands.output.columns * scale_),
        pieces_(3 * divided_up(columns_, 3 * kPixels)),
        span_(weights.span),
        lines_((scale_ - 1) * kStride + window_.rows),
        length_(padded(std::max(window_.left + operands.input.columns, (columns_ - 1) * kStride + span_) + kLanes)),
        filter_(weights.filter) {
    for (int top_slot = 0; top_slot < lines_; ++top_slot) {
      for (int k = 0; k < 3 * window_.rows * span_; k += kPerStep) {
        const int channel = k / span_ / window_.rows, slot = (top_slot + k / span_ % window_.rows) % lines_;
        offsets_.push_back(sizeof(Element) * ((channel * lines_ + slot) * length_ + k % span_));
      }
    }
  }

  size_t scratch_bytes() const override { return kSumsBytes + sizeof(Element) * 3 * lines_ * length_; }

  void run(const Context& context) const override {
    const int rows = operands_.output.rows, tasks = task_count(context, kTasksAThread * context.pool.threads(), rows);
    const Epilogue<Stored> epilogue(operation_, operands_, context);
    context.pool.run(tasks, [&](int task, int thread) {
      float* sums = reinterpret_cast<float*>(context.scratch[thread]);
      Element* lines = reinterpret_cast<Element*>(context.scratch[thread] + kSumsBytes);
      std::memset(lines, 0, sizeof(Element) * 3 * lines_ * length_);
      const int first = boundary(rows, task, tasks), end = boundary(rows, task + 1, tasks);
      for (int row = first; row < end; ++row) {
        const int top = row * scale_ * kStride - window_.top, runs = divided_up(columns_, kGrain);
        const int kept = row == first ? 0 : std::max(lines_ - scale_ * kStride, 0);
        for (int y = top + kept; y < top + lines_; ++y) copy_line(context.image, y, lines);
        for (int piece = 0; piece < pieces_; ++piece) {
          const int column = boundary(runs, piece, pieces_) * kGrain;
          const int count = std::min(boundary(runs, piece + 1, pieces_) * kGrain, columns_) - column;
          const auto ahead = ahead_of(context.image, top + lines_, piece);
          for (int panel = 0; count > 0 && panel < filter_.panels.count(); ++panel) {
            compute(lines, row, column, count, panel, ahead, sums, epilogue);
          }
        }
      }
    });
  }

 private:
  static constexpr int kGrain = 60;  // pixels: a multiple of the usual microkernels' rows
  static constexpr int kPixels = 2 * kGrain, kSumsBytes = 2 * kPixels * kPanel * sizeof(float);

  // A row is computed in three pieces or a multiple of that. Each asks for a share of what the next row adds.
  std::pair<const char*, int> ahead_of(const float* image, int top, int piece) const {
    const int rows = operands_.input.rows, first = std::clamp(top, 0, rows);
    const int line_bytes = sizeof(float) * operands_.input.columns;
    const int bytes = (std::min(first + scale_ * kStride, rows) - first) * line_bytes / (pieces_ / 3);
    const char* lines = reinterpret_cast<const char*>(image) + (int64_t{piece % 3} * rows + first) * line_bytes;
    return {lines + piece / 3 * bytes, bytes};
  }

  // The copies of the image's lines are a ring, so that the next row keeps those that it also reads.
  int slot_of(int y) const { return (y + window_.top) % lines_; }

  // One line of each channel, between margins that stay zero.
  void copy_line(const float* image, int y, Element* lines) const {
    const int rows = operands_.input.rows, columns = operands_.input.columns;
    for (int channel = 0; channel < 3; ++channel) {
      Element* const line = lines + int64_t{channel * lines_ + slot_of(y)} * length_;
      if (y < 0 || y >= rows) {
        std::memset(line, 0, sizeof(Element) * length_);
        continue;
      }
      const Vector gain = splat(operation_.gain[channel]), shift = splat(operation_.shift[channel]);
      const float* from = image + (int64_t{channel} * rows + y) * columns;
      Element* to = line + window_.left;
      int x = 0;
      for (; x + kLanes <= columns; x += kLanes) store(to + x, fma(load(from + x), gain, shift));
      if (x == columns) continue;
      float last[kLanes] = {};
      std::memcpy(last, from + x, sizeof(float) * (columns - x));
      store_first(last, fma(load(last), gain, shift), columns - x);
      store(to + x, load(last));
    }
  }

  void compute(const Element* lines, int row, int column, int count, int panel, std::pair<const char*, int> ahead,
               float* sums, const Epilogue<Stored>& epilogue) const {
    const int channel = filter_.panels.first(panel), width = filter_.panels.width(panel);
    const int64_t pixel = int64_t{row} * operands_.output.columns + column / scale_;
    for (int line = 0; line < scale_; ++line) {
      Tile<Product> tile{filter_.weights(panel, 0),   filter_.steps, filter_.bias + channel, 0,
                         sums + line * count * width, width};
      std::tie(tile.ahead, tile.ahead_bytes) = ahead;
      if (!operation_.pool) tile.fused = epilogue.fused().from(pixel, channel);
      const auto* start = reinterpret_cast<const char*>(lines + column * kStride);
      const int top_slot = slot_of((row * scale_ + line) * kStride - window_.top);
      const WindowRows<sizeof(Element) * kStride, kRun> rows{start, offsets_.data() + top_slot * filter_.steps};
      multiply<Product>(rows, count, filter_.panels.vectors(panel), tile);
      if (tile.fused.output) return;
    }
    // Pooling comes before the activation, which does not change the order of values.
    for (int i = 0; operation_.pool && i < count / 2; ++i) {
      for (int lane = 0; lane < width; lane += kLanes) {
        const float *upper = sums + 2 * i * width + lane, *lower = upper + count * width;
        store(sums + i * width + lane,
              max(max(load(upper), load(upper + width)), max(load(lower), load(lower + width))));
      }
    }
    epilogue.finish({sums, width, channel, pixel, count / scale_});
  }

  const Operation& operation_;
  Operands operands_;
  Window window_;
  int scale_;           // 2 with pooling
  int columns_;         // before pooling
  int pieces_;          // of a row
  int span_;            // of a window, in whole steps
  int lines_, length_;  // of the padded copy of each channel
  const PackedFilter<Product>& filter_;
  std::vector<int> offsets_;  // of each step, for each slot that a window can begin in
};

template <class Product, int kRun>
std::unique_ptr<Kernel> first_layer(const Operation& operation, const PackingContext& packing) {
  if (operation.filter->window.stride == 1)
    return kernel_of<FirstLayer<Product, 1, kRun>>(operation, packing, "first layer");
  return kernel_of<FirstLayer<Product, 2, kRun>>(operation, packing, "first layer");
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
