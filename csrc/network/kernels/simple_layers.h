// The layers that only compare, add or move values.
#pragma once

#include <cmath>

#include "network/kernels/activations.h"
#include "network/kernels/tiling.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Element>
class SimpleLayer final : public Layer {
 public:
  explicit SimpleLayer(const Operation& operation) : operation_(operation) {}

  std::string method() const override {
    const Kind kind = operation_.kind;
    return kind == Kind::kMaxPool ? "max pool" : kind == Kind::kAdd ? "add" : "copy";
  }

  void run(const Context& context) const override {
    for_rows(context, operation_.output.rows, [&](int first, int end) {
      for (int row = first; row < end; ++row) {
        if (operation_.kind == Kind::kMaxPool) max_pool(context, row);
        if (operation_.kind == Kind::kUpsample) upsample(context, row);
        if (operation_.kind == Kind::kAdd) add(context, row);
        if (operation_.kind == Kind::kCopyChannels) copy_channels(context, row);
        if (operation_.kind == Kind::kGather) gather(context, row);
      }
    });
  }

 private:
  static Element* row_of(const Context& context, const View& view, int row) {
    return in_arena<Element>(context, view) + int64_t{row} * view.columns * view.pitch;
  }

  void max_pool(const Context& context, int row) const {
    const View input = operation_.input, output = operation_.output;
    const Window window = operation_.window;
    const int top = row * window.stride - window.top, bottom = std::min(top + window.rows, input.rows);
    const Element* data = in_arena<Element>(context, input);
    Element* to = row_of(context, output, row);
    for (int column = 0; column < output.columns; ++column, to += output.pitch) {
      const int left = column * window.stride - window.left, right = std::min(left + window.columns, input.columns);
      for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
        Vector largest = splat(-INFINITY);
        for (int y = std::max(top, 0); y < bottom; ++y) {
          const Element* line = data + int64_t{y} * input.columns * input.pitch + channel;
          Vector in_line = splat(-INFINITY);
          for (int x = std::max(left, 0); x < right; ++x) in_line = max(in_line, load(line + x * input.pitch));
          largest = max(largest, in_line);
        }
        store(to + channel, largest);
      }
    }
  }

  void upsample(const Context& context, int row) const {
    const View input = operation_.input, output = operation_.output;
    const int scale = operation_.window.stride;
    const Element* from = row_of(context, input, row / scale);
    Element* to = row_of(context, output, row);
    for (int column = 0; column < input.columns; ++column, from += input.pitch) {
      for (int copy = 0; copy < scale; ++copy, to += output.pitch) {
        std::memmove(to, from, sizeof(Element) * padded(output.channels));
      }
    }
  }

  void add(const Context& context, int row) const {
    const View input = operation_.input, residual = *operation_.residual, output = operation_.output;
    const Element *a = row_of(context, input, row), *b = row_of(context, residual, row);
    Element* to = row_of(context, output, row);
    with_activation<Element>(operation_.after, [&](auto activate) {
      for (int column = 0; column < output.columns;
           ++column, a += input.pitch, b += residual.pitch, to += output.pitch) {
        for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
          store(to + channel, activate(load(a + channel) + load(b + channel)));
        }
      }
    });
  }

  void copy_channels(const Context& context, int row) const {
    const View input = operation_.input, output = operation_.output;
    const Element* from = row_of(context, input, row);
    for (int column = 0; column < output.columns; ++column, from += input.pitch) {
      const int64_t start = output.offset + (int64_t{row} * output.columns + column) * output.pitch;
      if (output.buffer == View::kArena) {
        Element* to = reinterpret_cast<Element*>(context.arena) + start;
        std::memmove(to, from, sizeof(Element) * output.channels);
        std::memset(to + output.channels, 0, sizeof(Element) * operation_.zeros);
      } else {
        std::transform(from, from + output.channels, context.heads[output.buffer] + start,
                       [](Element value) { return to_float(value); });
      }
    }
  }

  void gather(const Context& context, int row) const {
    const View input = operation_.input, output = operation_.output;
    const Element* from = in_arena<Element>(context, input);
    const int32_t* index = operation_.indices.data() + int64_t{row} * output.columns * output.channels;
    Element* to = row_of(context, output, row);
    for (int column = 0; column < output.columns; ++column, to += output.pitch) {
      for (int channel = 0; channel < output.channels; ++channel, ++index) {
        to[channel] = from[*index / input.channels * input.pitch + *index % input.channels];
      }
      std::fill(to + output.channels, to + padded(output.channels), Element{});
    }
  }

  Operation operation_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
