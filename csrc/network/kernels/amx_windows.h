// A convolution of several taps on AMX, where a copy of each window would take as long as the products.
//
// A task copies the lines that it reads once, with their padding. The lines are dealt into `stride` planes, so that
// each window begins a fixed distance after the last, also from one row of the output to the next. Each line of a
// window is then one run of the copy. The few windows that straddle two rows are computed too, and dropped.
#pragma once

#include "network/kernels/amx_microkernel.h"
#include "network/kernels/direct.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

class AmxWindowLayer final : public Layer {
 public:
  using Weights = DirectLayer<AmxProduct>::Weights;

  AmxWindowLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : operation_(operation),
        operands_(operands),
        window_(operation.filter->window),
        filter_(weights.filter),
        sparse_(operation, weights, operands),
        channels_(padded(operands.input.channels)),
        windows_a_row_(operands.output.columns + (window_.columns - 1) / window_.stride),
        most_rows_(std::clamp(kMostWindows / windows_a_row_, 1, operands.output.rows)),
        line_length_(int64_t{windows_a_row_} * window_.stride * channels_),
        plane_length_(line_length_ * (most_rows_ + (window_.rows - 1) / window_.stride)) {
    for (int line = 0; line < window_.rows; ++line) {
      for (int k = 0; k < window_.columns * channels_; k += 2) offsets_.push_back(sizeof(Bf16) * (place_of(line) + k));
    }
  }

  size_t scratch_bytes() const override {
    const size_t planes = std::min(window_.stride, window_.rows);
    return std::max(sizeof(Bf16) * planes * plane_length_, sparse_.scratch_bytes());
  }

  void run(const Context& context) const override {
    const int rows = operands_.output.rows;
    const Epilogue<Bf16> epilogue(operation_, operands_, context);
    const Shares shares{rows, divided_up(rows, most_rows_), filter_.panels.count(), sparse_.by_panel() ? 1 : 0};
    share_out(context, shares, [&](int thread, Interval strip, Interval panels) {
      Bf16* copy = reinterpret_cast<Bf16*>(context.scratch[thread]);
      copy_lines(context, strip, copy);
      for (int panel = panels.first; panel < panels.end; ++panel) compute(copy, strip, panel, epilogue);
    });
  }

  void run_sparsely(const Context& context, const std::vector<int>& pixels) const override {
    sparse_.run_sparsely(context, pixels);
  }

 private:
  static constexpr int kMostWindows = 512;  // in a task

  struct Windows {
    const char* data;
    int64_t stride;
    const int64_t* offsets;

    YOLORT_ALWAYS_INLINE const char* at(int row, int step) const { return data + row * stride + offsets[step]; }
  };

  int64_t place_of(int line) const {
    return line % window_.stride * plane_length_ + line / window_.stride * line_length_;
  }

  void copy_lines(const Context& context, Interval strip, Bf16* copy) const {
    const View input = operands_.input;
    const int width = windows_a_row_ * window_.stride, left = std::min(window_.left, width);
    const int columns = std::min(input.columns, width - left), channels = channels_;
    for (int line = 0; line < (strip.end - strip.first - 1) * window_.stride + window_.rows; ++line) {
      if (line % window_.stride >= window_.rows) continue;
      const int y = strip.first * window_.stride - window_.top + line;
      Bf16 *to = copy + place_of(line), *end = to + line_length_;
      if (y >= 0 && y < input.rows) {
        const Bf16* from = in_arena<Bf16>(context, input) + int64_t{y} * input.columns * input.pitch;
        to = std::fill_n(to, left * channels, Bf16{});
        if (input.pitch == channels) {
          to = std::copy_n(from, int64_t{columns} * channels, to);
        } else {
          for (int x = 0; x < columns; ++x, from += input.pitch) to = copy_blocks(from, channels, to);
        }
      }
      std::memset(to, 0, sizeof(Bf16) * (end - to));
    }
  }

  void compute(const Bf16* copy, Interval strip, int panel, const Epilogue<Bf16>& epilogue) const {
    const int columns = operands_.output.columns, windows_a_row = windows_a_row_;
    const int channel = filter_.panels.first(panel);
    const FusedEpilogue<Bf16> fused = epilogue.fused();
    const auto finish = [=, &epilogue](const AmxSums& sums) {
      const int end = sums.first + sums.count;
      for (int row = sums.first / windows_a_row, start = row * windows_a_row; start < end;
           ++row, start += windows_a_row) {
        const int first = std::max(start, sums.first), count = std::min(start + columns, end) - first;
        if (count <= 0) continue;
        const AmxSums kept = sums.part(first - sums.first, count);
        const int64_t pixel = int64_t{strip.first + row} * columns + first - start;
        fused.output ? finish_fused(kept, fused.from(pixel, channel + sums.channel))
                     : epilogue.finish({kept.values, sums.width, channel + sums.channel, pixel, count});
      }
    };
    const Windows windows{reinterpret_cast<const char*>(copy), int64_t{sizeof(Bf16)} * window_.stride * channels_,
                          offsets_.data()};
    const int count = (strip.end - strip.first - 1) * windows_a_row + columns;
    const Tile<AmxProduct> tile{filter_.weights(panel, 0), filter_.steps, filter_.bias + channel, 0, nullptr, 0};
    const int depth = tile_depth(filter_.steps / window_.rows);
    AmxMultiplier(windows, count, filter_.panels.vectors(panel), depth, tile, finish).run();
  }

  const Operation& operation_;
  Operands operands_;
  Window window_;
  const PackedFilter<AmxProduct>& filter_;
  DirectLayer<AmxProduct> sparse_;
  int channels_;
  int windows_a_row_;  // with those that are dropped
  int most_rows_;      // of the output, in a task
  int64_t line_length_, plane_length_;
  std::vector<int64_t> offsets_;  // of each step of a window, in bytes
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
