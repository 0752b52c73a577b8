// Depthwise 3x3 and 5x5 convolutions, in float32 whatever the tensors hold.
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
        if constexpr (kVectors == 2) load_apart(patch.at(y, x) + (shift + channel), values[0], values[1]);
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

template <class Element>
class Depthwise {
 public:
  Depthwise(const Workshop& workshop, const Operation& operation)
      : input_(operation.input),
        window_(operation.depthwise->window),
        step_(operation.depthwise->step),
        columns_(operation.output.columns),
        zeros_(allocate<Element>(workshop, padded(input_.channels))) {
    const Filter& filter = *operation.depthwise;
    const int taps = window_.rows * window_.columns;
    paired_ = pairs(window_.rows) ? padded(input_.channels) / (2 * kLanes) * (2 * kLanes) : 0;
    weights_ = allocate<float>(workshop, padded(input_.channels) * (taps + 1));
    // For each step of the microkernel: the bias, and then each tap.
    for (int channel = 0; channel < input_.channels; ++channel) {
      const int vectors = channel < paired_ ? 2 : 1, width = vectors * kLanes, within = channel % width;
      float* lane = weights_ + (channel - within) * (taps + 1) + within % vectors * kLanes + within / vectors;
      lane[0] = filter.bias.count ? at(filter.bias, channel) : 0;
      for (int tap = 0; tap < taps; ++tap) lane[(tap + 1) * width] = at(filter.weights, channel * taps + tap);
    }
  }

  // The output's rows from `first` up to `end`, written from `output` on.
  void run(const Context& context, int first, int end, Element* output, int64_t pitch) const {
    const Element* input = in_arena<Element>(context, input_);
    const auto run_with = [&](auto size, auto stride) {
      // The count that wastes less of a row. Each output is summed in the same order with either.
      const bool wide = divided_up(columns_, kWide) * kWide <= divided_up(columns_, kNarrow) * kNarrow + 1;
      wide ? rows<size, stride, kWide>(input, first, end, output, pitch)
           : rows<size, stride, kNarrow>(input, first, end, output, pitch);
    };
    if (window_.rows == 3) window_.stride == 1 ? run_with(Int<3>(), Int<1>()) : run_with(Int<3>(), Int<2>());
    if (window_.rows == 5) window_.stride == 1 ? run_with(Int<5>(), Int<1>()) : run_with(Int<5>(), Int<2>());
  }

 private:
  template <int kValue>
  using Int = std::integral_constant<int, kValue>;
  static constexpr int kWide = kLanes == 16 ? 10 : 8, kNarrow = kLanes == 16 ? 7 : 5;

  static constexpr bool pairs(int size) { return sizeof(Element) == 2 && size == 3; }  // 5x5 lacks the registers

  template <int kSize, int kStride, int kCount>
  void rows(const Element* input, int first, int end, Element* output, int64_t pitch) const {
    const int channels = padded(input_.channels);
    Patch<Element, kSize, (kCount - 1) * kStride + kSize> patch(input, input_, zeros_);
    for (int row = first; row < end; ++row, output += columns_ * pitch) {
      for (int column = 0; column < columns_; column += kCount) {
        patch.move_to(row * kStride - window_.top, column * kStride - window_.left);
        with_activation<Element>(step_, [&](auto activate) {
          Element* to = output + column * pitch;
          if constexpr (pairs(kSize)) {
            depthwise_microkernel<kStride, kCount, 2>(patch, weights_, 0, paired_, activate, to, pitch,
                                                      columns_ - column);
          }
          depthwise_microkernel<kStride, kCount, 1>(patch, weights_, paired_, channels, activate, to, pitch,
                                                    columns_ - column);
        });
      }
    }
  }

  View input_;
  Window window_;
  Step step_;
  int columns_;
  int paired_;  // the channels that go two vectors at a time
  const Element* zeros_;
  float* weights_;
};

// A depthwise convolution that no 1x1 convolution follows.
template <class Element>
class DepthwiseLayer final : public Layer {
 public:
  DepthwiseLayer(const Workshop& workshop, const Operation& operation)
      : output_(operation.output), depthwise_(workshop, operation) {}

  std::string method() const override { return "depthwise"; }

  void run(const Context& context) const override {
    for_rows(context, output_.rows, [&](int first, int end) {
      Element* output = in_arena<Element>(context, output_) + int64_t{first} * output_.columns * output_.pitch;
      depthwise_.run(context, first, end, output, output_.pitch);
    });
  }

 private:
  View output_;
  Depthwise<Element> depthwise_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
