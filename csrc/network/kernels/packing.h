// Weights in the order in which the microkernel reads them.
#pragma once

#include "network/kernels/int16.h"
#include "network/kernels/microkernel.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// A layer's output channels, padded, and shared out evenly among as few panels as hold them.
class Panels {
 public:
  explicit Panels(int channels) : used_(channels) {
    const int blocks = padded(channels) / kChannelBlock, count = divided_up(padded(channels), kPanel);
    for (int panel = 0; panel <= count; ++panel) firsts_.push_back(boundary(blocks, panel, count) * kChannelBlock);
  }

  int count() const { return firsts_.size() - 1; }
  int channels() const { return firsts_.back(); }
  int first(int panel) const { return firsts_[panel]; }
  int width(int panel) const { return first(panel + 1) - first(panel); }
  // Those that are not all padding.
  int vectors(int panel) const { return divided_up(std::min(first(panel + 1), used_) - first(panel), kLanes); }

 private:
  int used_;
  std::vector<int> firsts_;  // of each panel, and then the end. Dividing each time takes longer than a small product
};

// One value a channel, padded with zeros.
inline float* packed_by_channel(const PackingContext& packing, const Span& values) {
  float* packed = allocate<float>(packing, padded(values.count));
  std::memcpy(packed, values.data, sizeof(float) * values.count);
  return packed;
}

// The weights of a direct convolution, as one row of `depth` elements for each output channel.
template <class Product>
class PackedFilter {
 public:
  using Element = typename Product::Element;
  static constexpr int kPerStep = 4 / sizeof(Element);

  // index_of(k) is the place of a row's element k among one output channel's weights, or -1 for a zero.
  template <class IndexOf>
  PackedFilter(const PackingContext& packing, const Filter& filter, int outputs, int depth, IndexOf index_of)
      : panels(outputs),
        steps(divided_up(depth, kPerStep)),
        bias(packed_by_channel(packing, filter.bias)),
        weights_(allocate<Element>(packing, size_t{1} * panels.channels() * steps * kPerStep)),
        scales_(kIsScaled<Product> ? allocate<float>(packing, panels.channels()) : nullptr),
        terms_(kIsPaired<Product> ? allocate<int32_t>(packing, panels.channels()) : nullptr) {
    const int64_t each = filter.weights.count / outputs;
    packing.pool.run(panels.count(), [&](int panel, int) {
      const int first = panels.first(panel), width = panels.width(panel);
      Element* to = weights_ + int64_t{first} * steps * kPerStep;
      float gains[kPanel];
      std::fill_n(gains, kPanel, 1.f);
      if constexpr (kIsScaled<Product>) find_scales(filter, outputs, first, width, gains);
      // Each weight's rounding error is carried into the next. Inputs are mostly positive, so errors of one sign would
      // add up to a bias.
      float carried[kPanel] = {};
      Element rounded[kPanel];
      for (int k = 0; k < depth; ++k) {
        const int index = index_of(k);
        if (index < 0) continue;
        for (int n = 0; n < std::min(width, outputs - first); ++n)
          carried[n] += gains[n] * at(filter.weights, (first + n) * each + index);
        for (int n = 0; n < width; n += kLanes) {
          store(rounded + n, load(carried + n));
          store(carried + n, load(carried + n) - load(rounded + n));
        }
        for (int n = 0; n < width; ++n) to[(int64_t{k} / kPerStep * width + n) * kPerStep + k % kPerStep] = rounded[n];
      }
      if constexpr (kIsPaired<Product>) Product::find_column_terms(weights(panel, 0), steps, width, terms_ + first);
    });
  }

  const char* weights(int panel, int step) const {
    const int64_t words = int64_t{panels.first(panel)} * steps + int64_t{step} * panels.width(panel);
    return reinterpret_cast<const char*>(weights_) + 4 * words;
  }

  // For int16, what each output channel's integers stand for.
  const float* scales(int panel) const { return scales_ ? scales_ + panels.first(panel) : nullptr; }

  const int32_t* terms(int panel) const { return terms_ ? terms_ + panels.first(panel) : nullptr; }

  const Panels panels;
  const int steps;
  const float* const bias;

 private:
  void find_scales(const Filter& filter, int outputs, int first, int width, float* gains) {
    const int64_t each = filter.weights.count / outputs;
    float squares[kPanel] = {};
    for (int64_t k = 0; k < each; ++k) {
      for (int n = 0; n < std::min(width, outputs - first); ++n) {
        const float weight = at(filter.weights, (first + n) * each + k);
        squares[n] += weight * weight;
      }
    }
    for (int n = 0; n < width; n += kLanes) {
      const Vector unit = int16_unit<Product>(load(squares + n));
      store(scales_ + first + n, unit);
      store(gains + n, splat(1) / unit);
    }
  }

  Element* weights_;
  float* scales_;
  int32_t* terms_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
