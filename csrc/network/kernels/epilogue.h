// What follows the sums of a convolution, while they are in the first cache: activation, residual, activation, store.
#pragma once

#include "network/kernels/fused_epilogue.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Element>
class Epilogue {
 public:
  Epilogue(const Operation& operation, const Operands& operands, const Context& context)
      : before_(operation.filter->activation),
        after_(operation.after),
        pitch_(operands.output.pitch),
        channels_(operands.output.channels) {
    const View& output = operands.output;
    if (output.storage == Storage::kArena) output_ = in_arena<Element>(context, output);
    if (output.storage == Storage::kOutput) head_ = context.outputs[output.output] + output.offset;
    if (operands.second) residual_ = in_arena<Element>(context, *operands.second);
    if (operands.second) residual_pitch_ = operands.second->pitch;
  }

  // The same epilogue in registers. Where that cannot be, the result has no output, and the sums go to `finish`.
  YOLORT_ALWAYS_INLINE FusedEpilogue<Element> fused() const {
    const bool only_after = before_.kind == ActivationKind::kLinear;
    const Activation activation = only_after ? after_ : before_;
    if (head_ || !FusedEpilogue<Element>::has(activation.kind)) return {};
    if (!only_after && after_.kind != ActivationKind::kLinear) return {};
    return {output_, pitch_, residual_, residual_pitch_, activation, only_after && residual_};
  }

  // Where `width` sums are a head's values as they are: their place, from `pixel` and `channel` on. Otherwise null.
  float* in_head(int64_t pixel, int channel, int width) const {
    const bool plain = !residual_ && before_.kind == ActivationKind::kLinear && after_.kind == ActivationKind::kLinear;
    return head_ && plain && channel + width <= channels_ ? head_ + pixel * pitch_ + channel : nullptr;
  }

  // Some sums, with their bias: [lines, pixels, width], which it may overwrite. They are the channels from `channel` of
  // `lines` runs of pixels, the first from `pixel` and each `line_step` after the last.
  struct Block {
    float* sums;
    int width, channel;
    int64_t pixel;
    int pixels, lines = 1, line_step = 0;
  };

  __attribute__((noinline)) void finish(const Block& block) const {
    if (after_.kind == ActivationKind::kLinear && !head_) {
      return with_activation<Element>(before_, [&](auto activate) {
        if (residual_) return apply<true>(block, activate, to_output());
        apply<false>(block, activate, to_output());
      });
    }
    const auto in_place = [](float* sum, int64_t, int, Vector value) { store(sum, value); };
    with_activation<float>(before_, [&](auto activate) {
      if (residual_) return apply<true>(block, activate, in_place);
      if (before_.kind != ActivationKind::kLinear) apply<false>(block, activate, in_place);
    });
    with_activation<float>(after_, [&](auto activate) {
      head_ ? apply<false>(block, activate, to_head()) : apply<false>(block, activate, to_output());
    });
  }

 private:
  auto to_output() const {
    return [output = output_, pitch = pitch_](float*, int64_t pixel, int channel, Vector value) {
      store(output + pixel * pitch + channel, value);
    };
  }

  // A head has no padding.
  auto to_head() const {
    return [head = head_, pitch = pitch_, channels = channels_](float*, int64_t pixel, int channel, Vector value) {
      if (channel + kLanes <= channels) return store(head + pixel * pitch + channel, value);
      if (channel < channels) store_first(head + pixel * pitch + channel, value, channels - channel);
    };
  }

  template <bool kResidual, class Activate, class Write>
  YOLORT_ALWAYS_INLINE void apply(const Block block, Activate activate, Write write) const {
    const Element* const residual = residual_;
    const int64_t residual_pitch = residual_pitch_;
    for (int line = 0; line < block.lines; ++line) {
      for (int lane = 0; lane < block.width; lane += kLanes) {
        float* sum = block.sums + line * block.pixels * block.width + lane;
        const int channel = block.channel + lane;
        const int64_t first = block.pixel + line * block.line_step;
        for (int64_t pixel = first; pixel < first + block.pixels; ++pixel, sum += block.width) {
          Vector value = activate(load(sum));
          if constexpr (kResidual) value += load(residual + pixel * residual_pitch + channel);
          write(sum, pixel, channel, value);
        }
      }
    }
  }

  Activation before_, after_;
  int64_t pitch_, residual_pitch_ = 0;
  int channels_;
  Element* output_ = nullptr;
  float* head_ = nullptr;
  const Element* residual_ = nullptr;
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
