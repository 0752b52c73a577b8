// Max and average pooling, over a window or over the whole grid.
#pragma once

#include <cmath>

#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <bool kMax>
YOLORT_ALWAYS_INLINE Vector combine(Vector a, Vector b) {
  return kMax ? max(a, b) : a + b;
}

// The largest, or the sum, of `count` vectors that lie `stride` apart.
template <bool kMax, class Element>
YOLORT_ALWAYS_INLINE Vector reduce(const Element* from, int64_t stride, int count) {
  Vector total = splat(kMax ? -INFINITY : 0);
  for (int i = 0; i < count; ++i, from += stride) total = combine<kMax>(total, load(from));
  return total;
}

// The lines under a row of windows are reduced to one, and then each window's part of that line.
template <class Element, bool kMax>
class PoolLayer final : public Layer {
 public:
  using Weights = NoWeights;

  PoolLayer(const Operation& operation, const Weights&, const Operands& operands)
      : operation_(operation), operands_(operands) {}

  size_t scratch_bytes() const override {
    return sizeof(float) * operands_.input.columns * padded(operands_.output.channels);
  }

  void run(const Context& context) const override {
    for_rows(context, operands_.output.rows, [&](int thread, int first, int end) {
      for (int row = first; row < end; ++row) pool_row(context, row, reinterpret_cast<float*>(context.scratch[thread]));
    });
  }

 private:
  void pool_row(const Context& context, int row, float* line) const {
    const View input = operands_.input, output = operands_.output;
    const Window window = operation_.window;
    const int64_t channels = padded(output.channels), line_pitch = int64_t{input.columns} * input.pitch;
    const int top = std::max(row * window.stride - window.top, 0);
    const int rows = std::min(row * window.stride - window.top + window.rows, input.rows) - top;
    const Element* from = row_of<Element>(context, input, top);
    for (int column = 0; column < input.columns; ++column, from += input.pitch) {
      for (int channel = 0; channel < channels; channel += kLanes) {
        store(line + column * channels + channel, reduce<kMax>(from + channel, line_pitch, rows));
      }
    }
    Element* to = row_of<Element>(context, output, row);
    for (int column = 0; column < output.columns; ++column, to += output.pitch) {
      const int left = std::max(column * window.stride - window.left, 0);
      const int columns = std::min(column * window.stride - window.left + window.columns, input.columns) - left;
      const int count = operation_.counts_padding ? window.rows * window.columns : rows * columns;
      for (int channel = 0; channel < channels; channel += kLanes) {
        const Vector total = reduce<kMax>(line + left * channels + channel, channels, columns);
        store(to + channel, kMax ? total : total * splat(1.f / std::max(count, 1)));
      }
    }
  }

  const Operation& operation_;
  Operands operands_;
};

template <class Element, bool kMax>
class GlobalPoolLayer final : public Layer {
 public:
  using Weights = NoWeights;

  GlobalPoolLayer(const Operation&, const Weights&, const Operands& operands) : operands_(operands) {}

  void run(const Context& context) const override {
    const View& input = operands_.input;
    for_rows(context, padded(input.channels) / kChannelBlock, [&](int, int first, int end) {
      for (int channel = first * kChannelBlock; channel < end * kChannelBlock; channel += kLanes) {
        Vector total = splat(kMax ? -INFINITY : 0);
        for (int row = 0; row < input.rows; ++row) {
          const Element* line = row_of<Element>(context, input, row) + channel;
          total = combine<kMax>(total, reduce<kMax>(line, input.pitch, input.columns));
        }
        const Vector result = kMax ? total : total * splat(1.f / input.pixels());
        store(in_arena<Element>(context, operands_.output) + channel, result);
      }
    });
  }

 private:
  Operands operands_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
