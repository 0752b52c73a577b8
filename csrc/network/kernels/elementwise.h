// Sums, gates, and a scale and shift for each channel.
#pragma once

#include "network/kernels/activations.h"
#include "network/kernels/packing.h"
#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Element>
void add_row(const Context& context, const Operation& operation, const Operands operands, int row) {
  const View &input = operands.input, &residual = *operands.second, &output = operands.output;
  const Element *a = row_of<Element>(context, input, row), *b = row_of<Element>(context, residual, row);
  Element* to = row_of<Element>(context, output, row);
  with_activation<Element>(operation.after, [&](auto activate) {
    for (int column = 0; column < output.columns; ++column, a += input.pitch, b += residual.pitch, to += output.pitch) {
      for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
        store(to + channel, activate(load(a + channel) + load(b + channel)));
      }
    }
  });
}

// The gate may have one pixel for all pixels, or one channel for all channels.
template <class Element>
void multiply_row(const Context& context, const Operation&, const Operands operands, int row) {
  const View &input = operands.input, &gate = *operands.second, &output = operands.output;
  const bool one_pixel = gate.pixels() == 1;
  const int64_t gate_pitch = one_pixel ? 0 : gate.pitch;
  const Element *from = row_of<Element>(context, input, row), *by = row_of<Element>(context, gate, one_pixel ? 0 : row);
  Element* to = row_of<Element>(context, output, row);
  for (int column = 0; column < output.columns; ++column, from += input.pitch, by += gate_pitch, to += output.pitch) {
    for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
      store(to + channel, load(from + channel) * (gate.channels == 1 ? splat(to_float(*by)) : load(by + channel)));
    }
  }
}

template <class Element>
class ScaleLayer final : public Layer {
 public:
  struct Weights {
    Weights(const PackingContext& packing, const Operation& operation)
        : scale(packed_by_channel(packing, operation.filter->weights)),
          shift(packed_by_channel(packing, operation.filter->bias)) {}

    const float *scale, *shift;
  };

  ScaleLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : activation_(operation.filter->activation), weights_(weights), operands_(operands) {}

  void run(const Context& context) const override {
    for_rows(context, operands_.output.pixels(), [&](int, int first, int end) {
      const View input = operands_.input, output = operands_.output;
      const float *scale = weights_.scale, *shift = weights_.shift;
      with_activation<Element>(activation_, [&](auto activate) {
        for (int64_t pixel = first; pixel < end; ++pixel) {
          const Element* from = in_arena<Element>(context, input) + pixel * input.pitch;
          Element* to = in_arena<Element>(context, output) + pixel * output.pitch;
          for (int channel = 0; channel < padded(output.channels); channel += kLanes) {
            store(to + channel, activate(fma(load(from + channel), load(scale + channel), load(shift + channel))));
          }
        }
      });
    });
  }

 private:
  Activation activation_;
  const Weights& weights_;
  Operands operands_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
