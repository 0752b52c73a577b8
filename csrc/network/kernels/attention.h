// Attention among the pixels of each area. `Product` multiplies, `Element` is what the tensors hold, and the softmax is
// in float32.
//
// A panel of queries lies along the vector lanes. The scores are then [key, query], so the softmax needs no sum across
// lanes. Their columns are the rows of the second product, whose weights are the values.
#pragma once

#include <cmath>

#include "network/kernels/packing.h"
#include "network/kernels/row_layer.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Product, class Element>
class AttentionLayer final : public Layer {
 public:
  using Weights = NoWeights;

  AttentionLayer(const Operation& operation, const Weights&, const Operands& operands)
      : operation_(operation),
        operands_(operands),
        tokens_(operands.output.pixels() / operation.areas),
        token_steps_(divided_up(tokens_, kPerStep)),
        key_width_(operands.input.channels / operation.heads),
        value_width_(operands.output.channels / operation.heads),
        value_panels_(value_width_) {}

  size_t scratch_bytes() const override {
    const size_t key_pitch = padded(key_width_);
    return sizeof(float) * (kPanel * (key_pitch + tokens_ + kPanel) + key_pitch * (tokens_ + 1) +
                            size_t{1} * token_steps_ * value_panels_.channels());
  }

  // A task takes some panels of queries, of one head in one area.
  void run(const Context& context) const override {
    const int groups = operation_.areas * operation_.heads, panels = divided_up(tokens_, kPanel);
    const int strips = std::min(divided_up(context.pool.threads(), groups), panels);
    context.pool.run(groups * strips, [&](int task, int thread) {
      const int group = task / strips, strip = task % strips;
      const int first_token = group / operation_.heads * tokens_, head = group % operation_.heads;
      const Scratch scratch = scratch_in(context.scratch[thread]);
      copy_keys(context, first_token, head, scratch);
      pack_values(context, first_token, head, scratch);
      for (int panel = boundary(panels, strip, strips); panel < boundary(panels, strip + 1, strips); ++panel) {
        attend(context, first_token + panel * kPanel, std::min(kPanel, tokens_ - panel * kPanel), head, scratch);
      }
    });
  }

 private:
  using Factor = typename Product::Element;
  static constexpr int kPerStep = PackedFilter<Product>::kPerStep;

  // In the packed arrays, a float stands for the 32 bits of a step.
  struct Scratch {
    float* queries;  // packed: [step, query]
    float* scores;   // [token, query], and after the softmax packed: [step, query]
    float* results;  // [query, channel of a panel]
    float* values;   // packed: [panel, step, channel]
    Factor* query;   // [channel]
    Factor* keys;    // [token, channel]
  };

  Scratch scratch_in(char* memory) const {
    Scratch scratch;
    scratch.queries = reinterpret_cast<float*>(memory);
    scratch.scores = scratch.queries + int64_t{padded(key_width_)} * kPanel;
    scratch.results = scratch.scores + int64_t{tokens_} * kPanel;
    scratch.values = scratch.results + kPanel * kPanel;
    scratch.query = reinterpret_cast<Factor*>(scratch.values + int64_t{token_steps_} * value_panels_.channels());
    scratch.keys = scratch.query + padded(key_width_);
    return scratch;
  }

  static Element* head_of(const Context& context, const View& view, int64_t token, int head, int width) {
    return in_arena<Element>(context, view) + token * view.pitch + head * width;
  }

  // A head need not end on a whole vector, so these two touch only the first `count` lanes, if there are any.
  static YOLORT_ALWAYS_INLINE Vector load_some(const Element* from, int count) {
    if (count >= kLanes) return load(from);
    Element lanes[kLanes] = {};
    std::copy_n(from, std::max(count, 0), lanes);
    return load(lanes);
  }

  static YOLORT_ALWAYS_INLINE void store_some(Element* to, Vector values, int count) {
    if (count >= kLanes) return store(to, values);
    Element lanes[kLanes];
    store(lanes, values);
    std::copy_n(lanes, std::max(count, 0), to);
  }

  // One step for each lane, from what value_of(token) gives for the step's tokens.
  template <class ValueOf>
  YOLORT_ALWAYS_INLINE void store_step(float* to, int64_t step, ValueOf value_of) const {
    const int64_t token = step * kPerStep;
    const Vector first = value_of(token);
    if constexpr (kPerStep == 1) {
      store(to, first);
    } else {
      store_together(reinterpret_cast<Factor*>(to), first, token + 1 < tokens_ ? value_of(token + 1) : splat(0));
    }
  }

  // A key or a query, padded with zeros.
  YOLORT_ALWAYS_INLINE void copy_factors(const Element* from, Factor* to) const {
    for (int channel = 0; channel < key_width_; channel += kLanes) {
      store(to + channel, load_some(from + channel, key_width_ - channel));
    }
  }

  void copy_keys(const Context& context, int first_token, int head, const Scratch& scratch) const {
    for (int64_t token = 0; token < tokens_; ++token) {
      copy_factors(head_of(context, *operands_.second, first_token + token, head, key_width_),
                   scratch.keys + token * padded(key_width_));
    }
  }

  void pack_values(const Context& context, int first_token, int head, const Scratch& scratch) const {
    const Element* values = head_of(context, *operands_.third, first_token, head, value_width_);
    const int64_t pitch = operands_.third->pitch;
    float* to = scratch.values;
    for (int panel = 0; panel < value_panels_.count(); ++panel) {
      const int first = value_panels_.first(panel), end = value_panels_.first(panel + 1);
      for (int step = 0; step < token_steps_; ++step) {
        for (int channel = first; channel < end; channel += kLanes, to += kLanes) {
          const int count = value_width_ - channel;
          store_step(to, step, [&](int64_t token) { return load_some(values + token * pitch + channel, count); });
        }
      }
    }
  }

  void pack_queries(const Context& context, int first_token, int count, int head, const Scratch& scratch) const {
    const int width = padded(count), steps = divided_up(key_width_, kPerStep);
    if (count < width) std::fill_n(scratch.queries, int64_t{steps} * width, 0.f);
    for (int i = 0; i < count; ++i) {
      copy_factors(head_of(context, operands_.input, first_token + i, head, key_width_), scratch.query);
      for (int64_t step = 0; step < steps; ++step) {
        std::memcpy(scratch.queries + step * width + i, scratch.query + step * kPerStep, sizeof(float));
      }
    }
  }

  // `count` rows of `steps`, times a panel of `width`.
  template <class Rows>
  static void multiply_panel(Rows rows, int count, int steps, const float* panel, int width, float* sums) {
    static constexpr float kZeros[kPanel] = {};
    Tile<Product> tile{reinterpret_cast<const char*>(panel), steps, kZeros, 0, sums, width};
    tile.ahead = tile.weights;  // everything is in cache already
    multiply<Product>(rows, count, width / kLanes, tile);
  }

  // Packs each column of scores as e^(score - largest), and gives one over their sum.
  void exponentiate(float* scores, int width, float* inverse_sums) const {
    const Vector scale = splat(operation_.scale);
    for (int lane = 0; lane < width; lane += kLanes) {
      const auto score = [&](int64_t token) { return load(scores + token * width + lane) * scale; };
      Vector largest = splat(-INFINITY), sum = splat(0);
      for (int token = 0; token < tokens_; ++token) largest = max(largest, score(token));
      for (int64_t step = 0; step < token_steps_; ++step) {
        store_step(scores + step * width + lane, step, [&](int64_t token) {
          const Vector power = exponential<std::is_same_v<Element, float>>(score(token) - largest, 1);
          sum += power;
          return power;
        });
      }
      store(inverse_sums + lane, splat(1) / sum);
    }
  }

  // For `count` queries from `first_token` on.
  void attend(const Context& context, int first_token, int count, int head, const Scratch& scratch) const {
    pack_queries(context, first_token, count, head, scratch);
    const DenseRows keys{reinterpret_cast<const char*>(scratch.keys), int64_t{sizeof(Factor)} * padded(key_width_)};
    multiply_panel(keys, tokens_, divided_up(key_width_, kPerStep), scratch.queries, padded(count), scratch.scores);
    float inverse_sums[kPanel];
    exponentiate(scratch.scores, padded(count), inverse_sums);
    const TransposedRows powers{reinterpret_cast<const char*>(scratch.scores), int64_t{sizeof(float)} * padded(count)};
    Element* const output = head_of(context, operands_.output, first_token, head, value_width_);
    const int64_t pitch = operands_.output.pitch;
    for (int panel = 0; panel < value_panels_.count(); ++panel) {
      const int first = value_panels_.first(panel), width = value_panels_.width(panel);
      const float* values = scratch.values + int64_t{first} * token_steps_;
      multiply_panel(powers, count, token_steps_, values, width, scratch.results);
      for (int i = 0; i < count; ++i) {
        for (int lane = 0; lane < width; lane += kLanes) {
          const Vector result = load(scratch.results + i * width + lane) * splat(inverse_sums[i]);
          store_some(output + i * pitch + first + lane, result, value_width_ - first - lane);
        }
      }
    }
    if (head + 1 < operation_.heads) return;
    for (int i = 0; i < count; ++i) std::fill_n(output + i * pitch + value_width_, operands_.zeros, Element{});
  }

  const Operation& operation_;
  Operands operands_;
  int tokens_, token_steps_;     // of one area
  int key_width_, value_width_;  // the channels of one head
  Panels value_panels_;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
