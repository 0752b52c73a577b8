// A convolution with few input channels, for which Winograd's transforms, or a copy of each window, would cost as much
// as the products. The lines that one output row reads are interleaved, [column, line, channel]. Each window is then
// one run of that copy, and overlaps its neighbours.
#pragma once

#include "network/kernels/epilogue.h"
#include "network/kernels/packing.h"
#include "network/kernels/tiling.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Product>
class NarrowLayer final : public Layer {
 public:
  using Element = typename Product::Element;
  static constexpr int kRows = 3;  // of a window
  static constexpr int kMostChannels = 2 * kChannelBlock;

  struct Weights {
    Weights(const PackingContext& packing, const Operation& operation)
        : window(operation.filter->window),
          channels(operation.inputs[0].channels),
          depth(channels + channels % 2),
          filter(packing, *operation.filter, operation.output.channels, window.columns * window.rows * depth,
                 [this](int k) {
                   const int channel = k % depth, y = k / depth % window.rows, x = k / depth / window.rows;
                   return channel < channels ? (channel * window.rows + y) * window.columns + x : -1;
                 }) {}

    Window window;
    int channels;
    int depth;  // of a pixel in the copy: whole steps
    PackedFilter<Product> filter;
  };

  NarrowLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : operation_(operation), weights_(weights), operands_(operands) {}

  size_t scratch_bytes() const override {
    return kSumsBytes + sizeof(Element) * (span(kPixels) * weights_.window.rows * weights_.depth + kMostChannels);
  }

  void run(const Context& context) const override {
    const View& output = operands_.output;
    const PackedFilter<Product>& filter = weights_.filter;
    const int tasks = task_count(context, kTasksAThread * context.pool.threads(), output.rows);
    const int64_t stride = sizeof(Element) * weights_.window.stride * weights_.window.rows * weights_.depth;
    const Epilogue<Element> epilogue(operation_, operands_, context);
    context.pool.run(tasks, [&](int task, int thread) {
      float* sums = reinterpret_cast<float*>(context.scratch[thread]);
      char* copy = context.scratch[thread] + kSumsBytes;
      for (int row = boundary(output.rows, task, tasks); row < boundary(output.rows, task + 1, tasks); ++row) {
        for (int column = 0; column < output.columns; column += kPixels) {
          const int count = std::min(kPixels, output.columns - column);
          const int64_t pixel = int64_t{row} * output.columns + column;
          interleave(context, row, column, count, reinterpret_cast<Element*>(copy));
          for (int panel = 0; panel < filter.panels.count(); ++panel) {
            const int channel = filter.panels.first(panel), width = filter.panels.width(panel);
            Tile<Product> tile{filter.weights(panel, 0), filter.steps, filter.bias + channel, 0, sums, width};
            tile.fused = epilogue.fused().from(pixel, channel);
            multiply<Product>(DenseRows{copy, stride}, count, filter.panels.vectors(panel), tile);
            if (!tile.fused.output) epilogue.finish({sums, width, channel, pixel, count});
          }
        }
      }
    });
  }

 private:
  static constexpr int kPixels = 60;  // at a time: a multiple of the usual microkernels' rows
  static constexpr int kSumsBytes = kPixels * kPanel * sizeof(float);

  // The input columns under `count` windows.
  int span(int count) const { return (count - 1) * weights_.window.stride + weights_.window.columns; }

  void interleave(const Context& context, int row, int column, int count, Element* to) const {
    if (weights_.depth <= kChannelBlock) return interleave<kChannelBlock>(context, row, column, count, to);
    interleave<kMostChannels>(context, row, column, count, to);
  }

  // A pixel's padding is copied too, and the next pixel overwrites it.
  template <int kPadded>
  void interleave(const Context& context, int row, int column, int count, Element* to) const {
    static constexpr Element kZeros[kPadded] = {};
    const Window window = weights_.window;
    const View input = operands_.input;
    const Element* data = in_arena<Element>(context, input);
    const int top = row * window.stride - window.top, left = column * window.stride - window.left;
    const int end = left + span(count), first_inside = std::clamp(0, left, end);
    const int end_inside = std::clamp(input.columns, first_inside, end);
    const int64_t depth = weights_.depth;
    const Element* lines[kRows];
    int64_t pitches[kRows];
    for (int i = 0; i < kRows; ++i) {
      const bool inside = top + i >= 0 && top + i < input.rows;
      lines[i] = inside ? data + int64_t{top + i} * input.columns * input.pitch : kZeros;
      pitches[i] = inside ? input.pitch : 0;
    }
    to = std::fill_n(to, (first_inside - left) * kRows * depth, Element{});
    for (int64_t x = first_inside; x < end_inside; ++x) {
      YOLORT_UNROLL
      for (int i = 0; i < kRows; ++i, to += depth) std::memcpy(to, lines[i] + x * pitches[i], sizeof(kZeros));
    }
    std::fill_n(to, (end - end_inside) * kRows * depth, Element{});
  }

  const Operation& operation_;
  const Weights& weights_;
  Operands operands_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
