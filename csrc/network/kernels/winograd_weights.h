// 3x3 weights in the Winograd domain, packed for the microkernel: by panel, then matrix, then step.
#pragma once

#include "network/kernels/packing.h"
#include "network/kernels/winograd_transforms.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Product, int kOutputs, int kStride>
class WinogradWeights {
 public:
  static constexpr int kSide = kOutputs + 2, kMatrices = kSide * kSide;
  static constexpr bool kScaled = kIsScaled<Product>;

  WinogradWeights(const PackingContext& packing, const Filter& filter, int inputs, int outputs)
      : panels(outputs),
        steps(kScaled ? divided_up(kReadsWholeBlocks<Product> ? padded(inputs) : inputs, 2) : inputs),
        bias(packed_by_channel(packing, filter.bias)),
        words_(allocate<float>(packing, size_t{kMatrices} * steps * panels.channels())),
        scales_(allocate<float>(packing, kMatrices * panels.channels())),
        terms_(kIsPaired<Product> ? allocate<int32_t>(packing, kMatrices * panels.channels()) : nullptr) {
    // For each thread and input channel: a vector for each tap, and one for the matrix that is being made.
    const size_t each = size_t{10} * kLanes * padded(inputs);
    std::vector<float> scratch(packing.pool.threads() * each);
    packing.pool.run(panels.count(), [&](int panel, int thread) {
      float* taps = scratch.data() + thread * each;
      for (int lane = 0; lane < panels.width(panel); lane += kLanes) {
        const int first = panels.first(panel) + lane;
        for (int k = 0; k < 9 * inputs; ++k) {
          for (int n = 0; n < kLanes; ++n) {
            taps[k * kLanes + n] = first + n < outputs ? at(filter.weights, int64_t{9} * inputs * (first + n) + k) : 0;
          }
        }
        for (int matrix = 0; matrix < kMatrices; ++matrix) {
          pack(taps, inputs, panel, lane, matrix, taps + 9 * kLanes * inputs);
        }
      }
      if constexpr (kIsPaired<Product>) {
        for (int matrix = 0; matrix < kMatrices; ++matrix) {
          Product::find_column_terms(weights(panel, matrix), steps, panels.width(panel), terms_ + start(panel, matrix));
        }
      }
    });
  }

  const char* weights(int panel, int matrix) const {
    return reinterpret_cast<const char*>(words_ + int64_t{steps} * start(panel, matrix));
  }

  // For int16, what each output channel's integers stand for.
  const float* scales(int panel, int matrix) const { return scales_ + start(panel, matrix); }
  const int32_t* terms(int panel, int matrix) const { return terms_ ? terms_ + start(panel, matrix) : nullptr; }

  const Panels panels;
  const int steps;
  const float* const bias;

 private:
  int start(int panel, int matrix) const { return kMatrices * panels.first(panel) + matrix * panels.width(panel); }

  void pack(const float* taps, int inputs, int panel, int lane, int matrix, float* values) {
    Vector coefficients[9], squares = splat(0);
    for (int tap = 0; tap < 9; ++tap) {
      coefficients[tap] = splat(weight_coefficient<kOutputs, kStride>(matrix / kSide, tap / 3) *
                                weight_coefficient<kOutputs, kStride>(matrix % kSide, tap % 3));
    }
    for (int input = 0; input < inputs; ++input) {
      Vector value = splat(0);
      YOLORT_UNROLL
      for (int tap = 0; tap < 9; ++tap) value = fma(coefficients[tap], load(taps + (9 * input + tap) * kLanes), value);
      store(values + input * kLanes, value);
      squares = fma(value, value, squares);
    }
    float* to = words_ + int64_t{steps} * start(panel, matrix) + lane;
    const int width = panels.width(panel);
    if constexpr (kScaled) {
      const Vector unit = int16_unit<Product>(squares), gain = splat(1) / unit;
      store(scales_ + start(panel, matrix) + lane, unit);
      for (int step = 0; step < steps; ++step, to += width) {  // after the inputs, `values` has zeros
        const float* pair = values + 2 * step * kLanes;
        store(to, Vector(interleaved(times_gain(load(pair), gain), times_gain(load(pair + kLanes), gain))));
      }
    } else {
      for (int step = 0; step < steps; ++step, to += width) store(to, load(values + step * kLanes));
    }
  }

  float* words_;  // a float, or two int16
  float* scales_;
  int32_t* terms_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
