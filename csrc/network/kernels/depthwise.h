// Depthwise 3x3, 5x5 and 7x7 convolutions, in float32 whatever the tensors hold.
#pragma once

#include "network/kernels/activations.h"
#include "network/kernels/tiling.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// `kCount` neighbouring outputs, over the channels from `first` up to `end`. With `kVectors` of 2, a step takes the
// even channels and the odd ones of two vectors of bf16.
template <int kStride, int kCount, int kVectors, class Element, int kSize, int kSpan, class Activate>
void depthwise_microkernel(const Patch<Element, kSize, kSpan>& patch, const float* weights, int first, int end,
                           Activate activate, Element* output, int64_t pitch, int count) {
  const int64_t shift = patch.shift();
  weights += first * (kSize * kSize + 1);
  for (int64_t channel = first; channel < end; channel += kVectors * kLanes) {
    Vector sums[kVectors][kCount];
    YOLORT_UNROLL
    for (int v = 0; v < kVectors; ++v, weights += kLanes) {
      YOLORT_UNROLL
      for (Vector& sum : sums[v]) sum = load(weights);
    }
#pragma GCC unroll 1
    for (int y = 0; y < kSize; ++y) {
      Vector taps[kSize * kVectors];
      YOLORT_UNROLL
      for (Vector& tap : taps) tap = load(weights), weights += kLanes;
      YOLORT_UNROLL
      for (int x = 0; x < kSpan; ++x) {
        Vector values[kVectors];
        if constexpr (kVectors == 1) values[0] = load(patch.at(y, x) + (shift + channel));
        if constexpr (kVectors == 2) take_apart(read_halves(patch.at(y, x) + (shift + channel)), values[0], values[1]);
        YOLORT_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const int tap = x - i * kStride;
          if (tap < 0 || tap >= kSize) continue;
          YOLORT_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[v][i] = fma(values[v], taps[tap * kVectors + v], sums[v][i]);
        }
      }
    }
    Element* to = output + channel;
    YOLORT_UNROLL
    for (int i = 0; i < kCount; ++i, to += pitch) {
      if (i >= count) break;
      if constexpr (kVectors == 1) store(to, activate(sums[0][i]));
      if constexpr (kVectors == 2) store_together(to, activate(sums[0][i]), activate(sums[1][i]));
    }
  }
}

// For each step of the microkernel: the bias, and then each tap.
template <class Element>
struct DepthwiseWeights {
  static constexpr bool pairs(int size) { return sizeof(Element) == 2 && size == 3; }  // others lack the registers

  DepthwiseWeights(const PackingContext& packing, const Operation& operation) {
    const Filter& filter = *operation.depthwise;
    const int channels = operation.inputs[0].channels, taps = filter.window.rows * filter.window.columns;
    paired = pairs(filter.window.rows) ? padded(channels) / (2 * kLanes) * (2 * kLanes) : 0;
    zeros = allocate<Element>(packing, padded(channels));
    values = allocate<float>(packing, padded(channels) * (taps + 1));
    for (int channel = 0; channel < channels; ++channel) {
      const int vectors = channel < paired ? 2 : 1, width = vectors * kLanes, within = channel % width;
      float* lane = values + (channel - within) * (taps + 1) + within % vectors * kLanes + within / vectors;
      lane[0] = at(filter.bias, channel);
      for (int tap = 0; tap < taps; ++tap) lane[(tap + 1) * width] = at(filter.weights, channel * taps + tap);
    }
  }

  int paired;  // the channels that go two vectors at a time
  const Element* zeros;
  float* values;
};

// As a layer, it is a depthwise convolution that no 1x1 convolution follows.
template <class Element>
class DepthwiseLayer final : public Layer {
 public:
  using Weights = DepthwiseWeights<Element>;

  DepthwiseLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : weights_(weights),
        input_(operands.input),
        output_(operands.output),
        window_(operation.depthwise->window),
        activation_(operation.depthwise->activation) {}

  void run(const Context& context) const override {
    for_rows(context, output_.rows, [&](int, int first, int end) {
      Element* output = in_arena<Element>(context, output_) + int64_t{first} * output_.columns * output_.pitch;
      compute(context, first, end, output, output_.pitch);
    });
  }

  // The output's rows from `first` up to `end`, written from `output` on.
  void compute(const Context& context, int first, int end, Element* output, int64_t pitch) const {
    const Element* input = in_arena<Element>(context, input_);
    const auto run_with = [&](auto size, auto stride) {
      // The count that wastes less of a row. Each output is summed in the same order with either.
      const int columns = output_.columns;
      const bool wide = rounded_up(columns, kWide) <= rounded_up(columns, kNarrow) + 1;
      wide ? rows<size, stride, kWide>(input, first, end, output, pitch)
           : rows<size, stride, kNarrow>(input, first, end, output, pitch);
    };
    if (window_.rows == 3) window_.stride == 1 ? run_with(Int<3>(), Int<1>()) : run_with(Int<3>(), Int<2>());
    if (window_.rows == 5) window_.stride == 1 ? run_with(Int<5>(), Int<1>()) : run_with(Int<5>(), Int<2>());
    if (window_.rows == 7) window_.stride == 1 ? run_with(Int<7>(), Int<1>()) : run_with(Int<7>(), Int<2>());
  }

 private:
  template <int kValue>
  using Int = std::integral_constant<int, kValue>;
  static constexpr int kWide = kLanes == 16 ? 10 : 8, kNarrow = kLanes == 16 ? 7 : 5;

  template <int kSize, int kStride, int kCount>
  void rows(const Element* input, int first, int end, Element* output, int64_t pitch) const {
    const int channels = rounded_up(input_.channels, kLanes), columns = output_.columns, paired = weights_.paired;
    const float* weights = weights_.values;
    Patch<Element, kSize, (kCount - 1) * kStride + kSize> patch(input, input_, weights_.zeros);
    for (int row = first; row < end; ++row, output += columns * pitch) {
      for (int column = 0; column < columns; column += kCount) {
        patch.move_to(row * kStride - window_.top, column * kStride - window_.left);
        with_activation<Element>(activation_, [&](auto activate) {
          Element* to = output + column * pitch;
          const int count = columns - column;
          if constexpr (Weights::pairs(kSize)) {
            depthwise_microkernel<kStride, kCount, 2>(patch, weights, 0, paired, activate, to, pitch, count);
          }
          depthwise_microkernel<kStride, kCount, 1>(patch, weights, paired, channels, activate, to, pitch, count);
        });
      }
      if (channels == padded(channels)) continue;
      for (int column = 0; column < columns; ++column) store(output + column * pitch + channels, splat(0));
    }
  }

  const Weights& weights_;
  View input_, output_;
  Window window_;
  Activation activation_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
