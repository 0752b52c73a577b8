// Max and average pooling, over a window or over the whole grid.
#pragma once

#include <cmath>

#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// The largest value, or the sum, of one vector of channels over the rows from `top` and the columns from `left`.
template <bool kMax, class Element>
YOLORT_ALWAYS_INLINE Vector reduce(const Element* data, const View& view, int top, int bottom, int left, int right) {
  const auto combine = [](Vector a, Vector b) { return kMax ? max(a, b) : a + b; };
  const Vector neutral = splat(kMax ? -INFINITY : 0);
  Vector total = neutral;
  for (int y = top; y < bottom; ++y) {
    const Element* line = data + int64_t{y} * view.columns * view.pitch;
    Vector in_line = neutral;
    for (int x = left; x < right; ++x) in_line = combine(in_line, load(line + x * view.pitch));
    total = combine(total, in_line);
  }
  return total;
}

template <class Element, bool kMax>
void pool_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const View &input = operands.input, &output = operands.output;
  const Window window = operation.window;
  const int top = std::max(row * window.stride - window.top, 0);
  const int bottom = std::min(row * window.stride - window.top + window.rows, input.rows);
  const Element* data = in_arena<Element>(context, input);
  Element* to = row_of<Element>(context, output, row);
  for (int column = 0; column < output.columns; ++column, to += output.pitch) {
    const int left = std::max(column * window.stride - window.left, 0);
    const int right = std::min(column * window.stride - window.left + window.columns, input.columns);
    const int count = operation.counts_padding ? window.rows * window.columns : (bottom - top) * (right - left);
    for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
      const Vector total = reduce<kMax>(data + channel, input, top, bottom, left, right);
      store(to + channel, kMax ? total : total * splat(1.f / std::max(count, 1)));
    }
  }
}

template <class Element, bool kMax>
class GlobalPoolLayer final : public Layer {
 public:
  using Weights = NoWeights;

  GlobalPoolLayer(const Operation&, const Weights&, const Operands& operands) : operands_(operands) {}

  void run(const Context& context) const override {
    const View& input = operands_.input;
    for_rows(context, padded(input.channels) / kChannelBlock, [&](int first, int end) {
      for (int channel = first * kChannelBlock; channel < end * kChannelBlock; channel += kLanes) {
        const Element* data = in_arena<Element>(context, input) + channel;
        const Vector total = reduce<kMax>(data, input, 0, input.rows, 0, input.columns);
        const Vector result = kMax ? total : total * splat(1.f / input.pixels());
        store(in_arena<Element>(context, operands_.output) + channel, result);
      }
    });
  }

 private:
  Operands operands_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
