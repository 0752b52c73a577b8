// The layers that only move values.
#pragma once

#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// Calls write(column, pixel) for each pixel of one row of the output, and zeroes the padding that follows the pixel.
template <class Element, class Write>
void write_row(const Context& context, const Operands& operands, int row, Write write) {
  const View& output = operands.output;
  Element* to = row_of<Element>(context, output, row);
  for (int column = 0; column < output.columns; ++column, to += output.pitch) {
    write(column, to);
    std::fill_n(to + output.channels, operands.zeros, Element{});
  }
}

template <class Element>
void copy_row(const Context& context, const Operation&, const Operands operands, int row) {
  const View &input = operands.input, &output = operands.output;
  const Element* from = row_of<Element>(context, input, row);
  if (output.storage == Storage::kArena) {
    return write_row<Element>(context, operands, row, [&](int column, Element* to) {
      std::memmove(to, from + column * input.pitch, sizeof(Element) * output.channels);
    });
  }
  float* to = context.outputs[output.output] + output.offset + int64_t{row} * output.columns * output.pitch;
  for (int column = 0; column < output.columns; ++column, from += input.pitch, to += output.pitch) {
    std::transform(from, from + output.channels, to, [](Element value) { return to_float(value); });
  }
}

template <class Element>
void select_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const Element* from = row_of<Element>(context, operands.input, row);
  write_row<Element>(context, operands, row, [&](int column, Element* to) {
    const Element* pixel = from + column * operands.input.pitch;
    for (const int32_t channel : operation.indices) *to++ = pixel[channel];
  });
}

template <class Element>
void upsample_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const int scale = operation.window.stride;
  const Element* from = row_of<Element>(context, operands.input, row / scale);
  write_row<Element>(context, operands, row, [&](int column, Element* to) {
    std::memmove(to, from + column / scale * operands.input.pitch, sizeof(Element) * operands.output.channels);
  });
}

template <class Element>
void space_to_depth_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const View& input = operands.input;
  const int side = operation.window.stride;
  write_row<Element>(context, operands, row, [&](int column, Element* to) {
    for (int y = row * side; y < (row + 1) * side; ++y) {
      for (int x = column * side; x < (column + 1) * side; ++x, to += input.channels) {
        std::memmove(to, row_of<Element>(context, input, y) + x * input.pitch, sizeof(Element) * input.channels);
      }
    }
  });
}

template <class Element>
void depth_to_space_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const int side = operation.window.stride, channels = operands.output.channels;
  const Element* from = row_of<Element>(context, operands.input, row / side) + row % side * side * channels;
  write_row<Element>(context, operands, row, [&](int column, Element* to) {
    const Element* pixel = from + column / side * operands.input.pitch;
    std::memmove(to, pixel + column % side * channels, sizeof(Element) * channels);
  });
}

// Darknet reads its channels-first input as [channels / side^2, rows * side, columns * side], does a space-to-depth on
// that, and reads the result in the output's shape.
template <class Element>
void darknet_reorg_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const View &input = operands.input, &output = operands.output;
  const uint32_t side = operation.window.stride, pixels = input.pixels(), columns = input.columns;
  const uint32_t lines_a_phase = input.channels / (side * side) * input.rows;
  const Element* from = in_arena<Element>(context, input);
  write_row<Element>(context, operands, row, [&](int column, Element* to) {
    uint32_t position = row * output.columns + column;  // in the channels-first output
    for (int channel = 0; channel < output.channels; ++channel, position += output.pixels()) {
      const uint32_t line = position / columns, phase = line / lines_a_phase;
      const uint32_t y = line % lines_a_phase * side + phase / side, x = position % columns * side + phase % side;
      const uint32_t source = y * columns * side + x;  // in the channels-first input
      to[channel] = from[source % pixels * input.pitch + source / pixels];
    }
  });
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
