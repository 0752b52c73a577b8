// Attention among the pixels of each area, in float32 whatever the tensors hold.
//
// A panel of queries lies along the vector lanes. The scores are then [key, query], so the softmax needs no sum across
// lanes, and its result is already packed as the weights of the second product.
#pragma once

#include <cmath>

#include "network/kernels/microkernel.h"
#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Element>
class AttentionLayer final : public Layer {
 public:
  using Weights = NoWeights;

  AttentionLayer(const Operation& operation, const Weights&, const Operands& operands)
      : operation_(operation),
        operands_(operands),
        tokens_(operands.output.pixels() / operation.areas),
        key_width_(operands.input.channels / operation.heads),
        value_width_(operands.output.channels / operation.heads) {}

  size_t scratch_bytes() const override {
    const size_t widths = key_width_ + value_width_;
    return sizeof(float) * (kPanel * (widths + tokens_) + widths * tokens_);
  }

  // A task takes some panels of queries, of one head in one area.
  void run(const Context& context) const override {
    const int groups = operation_.areas * operation_.heads, panels = divided_up(tokens_, kPanel);
    const int strips = std::min(divided_up(2 * context.pool.threads(), groups), panels);
    context.pool.run(groups * strips, [&](int task, int thread) {
      const int group = task / strips, strip = task % strips;
      const int first_token = group / operation_.heads * tokens_, head = group % operation_.heads;
      const Scratch scratch = scratch_in(context.scratch[thread]);
      copy_head(context, *operands_.second, first_token, head, key_width_, scratch.keys);
      copy_head(context, *operands_.third, first_token, head, value_width_, scratch.values);
      for (int panel = boundary(panels, strip, strips); panel < boundary(panels, strip + 1, strips); ++panel) {
        attend(context, first_token + panel * kPanel, std::min(kPanel, tokens_ - panel * kPanel), head, scratch);
      }
    });
  }

 private:
  struct Scratch {
    float* queries;  // [key width, panel]
    float* scores;   // [token, panel]
    float* results;  // [value width, panel]
    float* keys;     // [token, key width]
    float* values;   // [token, value width]
  };

  Scratch scratch_in(char* memory) const {
    Scratch scratch;
    scratch.queries = reinterpret_cast<float*>(memory);
    scratch.scores = scratch.queries + int64_t{key_width_} * kPanel;
    scratch.results = scratch.scores + int64_t{tokens_} * kPanel;
    scratch.keys = scratch.results + int64_t{value_width_} * kPanel;
    scratch.values = scratch.keys + int64_t{tokens_} * key_width_;
    return scratch;
  }

  static Element* head_of(const Context& context, const View& view, int64_t token, int head, int width) {
    return in_arena<Element>(context, view) + token * view.pitch + head * width;
  }

  void copy_head(const Context& context, const View& view, int first_token, int head, int width, float* to) const {
    const Element* from = head_of(context, view, first_token, head, width);
    for (int token = 0; token < tokens_; ++token, from += view.pitch, to += width) {
      int channel = 0;
      for (; channel + kLanes <= width; channel += kLanes) store(to + channel, load(from + channel));
      for (; channel < width; ++channel) to[channel] = to_float(from[channel]);
    }
  }

  // `count` rows of `steps` values, times a panel.
  template <class Rows>
  static void multiply_panel(Rows rows, int count, int steps, const float* panel, float* sums) {
    static constexpr float kZeros[kPanel] = {};
    Tile<FloatProduct> tile{reinterpret_cast<const char*>(panel), steps, kZeros, 0, sums, kPanel};
    tile.ahead = tile.weights;  // everything is in cache already
    multiply<FloatProduct>(rows, count, kPanelVectors, tile);
  }

  // Turns each column of scores into e^(score - largest), and gives one over their sum.
  void exponentiate(float* scores, float* inverse_sums) const {
    Vector largest[kPanelVectors], sums[kPanelVectors];
    std::fill_n(largest, kPanelVectors, splat(-INFINITY));
    std::fill_n(sums, kPanelVectors, splat(0));
    float* const end = scores + int64_t{tokens_} * kPanel;
    for (const float* row = scores; row < end; row += kPanel) {
      for (int v = 0; v < kPanelVectors; ++v) largest[v] = max(largest[v], load(row + v * kLanes));
    }
    for (float* row = scores; row < end; row += kPanel) {
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vector power = exponential<std::is_same_v<Element, float>>(load(row + v * kLanes) - largest[v], 1);
        store(row + v * kLanes, power);
        sums[v] += power;
      }
    }
    for (int v = 0; v < kPanelVectors; ++v) store(inverse_sums + v * kLanes, splat(1) / sums[v]);
  }

  // For `count` queries from `first_token` on.
  void attend(const Context& context, int first_token, int count, int head, const Scratch& scratch) const {
    const float scale = operation_.scale;
    if (count < kPanel) std::fill_n(scratch.queries, int64_t{key_width_} * kPanel, 0.f);
    for (int i = 0; i < count; ++i) {
      const Element* query = head_of(context, operands_.input, first_token + i, head, key_width_);
      for (int channel = 0; channel < key_width_; ++channel) {
        scratch.queries[channel * kPanel + i] = to_float(query[channel]) * scale;
      }
    }
    const DenseRows keys{reinterpret_cast<const char*>(scratch.keys), int64_t{4} * key_width_};
    multiply_panel(keys, tokens_, key_width_, scratch.queries, scratch.scores);
    float inverse_sums[kPanel];
    exponentiate(scratch.scores, inverse_sums);
    const TransposedRows values{reinterpret_cast<const char*>(scratch.values), int64_t{4} * value_width_};
    multiply_panel(values, value_width_, tokens_, scratch.scores, scratch.results);
    for (int i = 0; i < count; ++i) {
      Element* to = head_of(context, operands_.output, first_token + i, head, value_width_);
      for (int channel = 0; channel < value_width_; ++channel) {
        store_one(to + channel, scratch.results[channel * kPanel + i] * inverse_sums[i]);
      }
      if (head + 1 == operation_.heads) std::fill_n(to + value_width_, operands_.zeros, Element{});
    }
  }

  const Operation& operation_;
  Operands operands_;
  int tokens_;                   // of one area
  int key_width_, value_width_;  // the channels of one head
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
