// A convolution as one matrix product. Its rows are the input's pixels where they lie (1x1), or copies of the windows
// (strided, dilated or large filters), or the pixels of a depthwise convolution that never leave the cache.
// For int16, the rows are always rounded copies.
#pragma once

#include "network/kernels/depthwise.h"
#include "network/kernels/epilogue.h"
#include "network/kernels/packing.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// Whole blocks of channels. Returns their end.
template <class Element>
YOLORT_ALWAYS_INLINE Element* copy_blocks(const Element* from, int count, Element* to) {
  constexpr int kAtOnce = kVectorBytes / sizeof(Element);
  int i = 0;
  for (; i + kAtOnce <= count; i += kAtOnce) {
    Vector values = read<Vector>(from + i);
    asm("" : "+v"(values));  // or GCC calls memcpy, which costs more than a short copy
    std::memcpy(to + i, &values, kVectorBytes);
  }
  if (kAtOnce > kChannelBlock && i < count) std::memcpy(to + i, from + i, sizeof(Element) * kChannelBlock);
  return to + count;
}

inline const char* direct_method(const Operation& operation) {
  if (operation.depthwise) return "depthwise and 1x1";
  return is_pointwise(operation.filter->window) ? "1x1" : "direct";
}

template <class Product>
class DirectLayer final : public Layer {
 public:
  using Element = typename Product::Stored;
  using Value = typename Product::Element;
  static constexpr bool kScaled = kIsScaled<Product>;

  struct Weights {
    Weights(const PackingContext& packing, const Operation& operation)
        : channels(operation.inputs[0].channels),
          taps(operation.filter->window.rows * operation.filter->window.columns),
          // A copied window has whole blocks of channels. A single pixel needs only the channels that it has.
          filter(packing, *operation.filter, operation.output.channels,
                 taps == 1 && !kReadsWholeBlocks<Product> ? channels : taps * padded(channels),
                 [this](int k) {
                   const int channel = k % padded(channels);
                   return channel < channels ? channel * taps + k / padded(channels) : -1;
                 }),
          zeros(allocate<Element>(packing, padded(channels))) {
      if (operation.depthwise) depthwise.emplace(packing, operation);
    }

    int channels, taps;
    PackedFilter<Product> filter;
    const Element* zeros;
    std::optional<DepthwiseWeights<Element>> depthwise;
  };

  DirectLayer(const Operation& operation, const Weights& weights, const Operands& operands)
      : operation_(operation),
        operands_(operands),
        window_(operation.filter->window),
        in_place_(!operation.depthwise && is_pointwise(window_) && operands.input.rows == operands.output.rows &&
                  operands.input.columns == operands.output.columns),
        row_length_(weights.taps * padded(weights.channels)),
        filter_(weights.filter),
        zeros_(weights.zeros) {
    if (weights.depthwise) depthwise_.emplace(operation, *weights.depthwise, operands);
    // A depthwise convolution makes whole rows of the image.
    unit_ = depthwise_ ? operands.output.columns : 1;
    const int wanted =
        is_large() ? kMostPixels : std::clamp(kCachedRows / (4 * filter_.steps), kFewestPixels, kMostPixels);
    most_units_ = std::max(1, wanted / unit_);
  }

  size_t scratch_bytes() const override {
    const bool can_be_sparse = operands_.gate || operation_.in_regions;
    const size_t values = most_pixels() * stride();
    return sums_bytes() + (kScaled ? sizeof(Value) * values : 0) +
           (in_place_ && !can_be_sparse ? 0 : sizeof(Element) * values);
  }

  // Where pixels are few and weights many, the threads share out the weights, so that each is fetched only once. Each
  // thread then rounds all the rows, which costs more beside paired products.
  bool by_panel() const {
    constexpr double kMostPixelsAChannel = kIsPaired<Product> ? 0.25 : 2;
    return !depthwise_ && is_large() && operands_.output.pixels() < kMostPixelsAChannel * filter_.panels.channels();
  }

  void run(const Context& context) const override {
    const int units = operands_.output.pixels() / unit_, groups_a_thread = !by_panel() ? 0 : in_place_ ? 2 : 1;
    const Shares shares{units, divided_up(units, most_units_), filter_.panels.count(), groups_a_thread};
    const Epilogue<Element> epilogue(operation_, operands_, context);
    share_out(context, shares, [&](int thread, Interval strip, Interval panels) {
      const int first = strip.first * unit_;
      float* sums = reinterpret_cast<float*>(context.scratch[thread]);
      const Rows rows = rows_of(context, thread, first, strip.end * unit_, nullptr);
      for (int panel = panels.first; panel < panels.end; ++panel) {
        const int channel = filter_.panels.first(panel), width = filter_.panels.width(panel);
        const FusedEpilogue<Element> fused = epilogue.fused().from(first, channel);
        float* const head = epilogue.in_head(first, channel, width);
        multiply_panel(rows, panel, sums, fused, head);
        if (!fused.output && !head) epilogue.finish({sums, width, channel, first, rows.count});
      }
    });
  }

  void run_sparsely(const Context& context, const std::vector<int>& pixels) const override {
    const int count = pixels.size(), strips = task_count(context, divided_up(count, most_pixels()), count);
    const Epilogue<Element> epilogue(operation_, operands_, context);
    if (count == 0) return;
    context.pool.run(strips, [&](int strip, int thread) {
      const int first = boundary(count, strip, strips), end = boundary(count, strip + 1, strips);
      float* sums = reinterpret_cast<float*>(context.scratch[thread]);
      const Rows rows = rows_of(context, thread, first, end, pixels.data());
      for (int panel = 0; panel < filter_.panels.count(); ++panel) {
        const int width = filter_.panels.width(panel);
        multiply_panel(rows, panel, sums, {}, nullptr);
        for (int start = first, after = first + 1; start < end; ++after) {  // each run of neighbours
          if (after < end && pixels[after] == pixels[after - 1] + 1) continue;
          epilogue.finish(
              {sums + (start - first) * width, width, filter_.panels.first(panel), pixels[start], after - start});
          start = after;
        }
      }
    });
  }

 private:
  struct Rows {
    DenseRows values;
    const float* scales;   // for int16
    const int32_t* terms;  // for paired.h
    int count;
  };

  static constexpr int kCachedWeights = 192 << 10, kCachedRows = 24 << 10;  // bytes, for the second and the first cache
  static constexpr int kFewestPixels = 60, kMostPixels = 192;
  static constexpr int kMostSteps = 512;  // at a time, so that a deep panel stays in the second cache

  bool is_large() const { return int64_t{4} * filter_.steps * filter_.panels.channels() > kCachedWeights; }
  size_t most_pixels() const { return size_t{1} * most_units_ * unit_; }
  size_t most_scales() const { return padded(most_pixels() + kLanes); }
  // The sums of one panel, and then the scale and the term of each row.
  size_t sums_bytes() const { return (most_pixels() * kPanel + 2 * most_scales()) * sizeof(float); }
  // Rows a multiple of 4 KiB apart would compete for the same places in the cache.
  int64_t stride() const { return row_length_ + (row_length_ % 512 ? 0 : 32); }

  // Of the output's pixels from `first` up to `end`; or of those entries of `listed`, if it is not null.
  Rows rows_of(const Context& context, int thread, int first, int end, const int* listed) const {
    const int count = end - first;
    char* copies = context.scratch[thread] + sums_bytes();
    if constexpr (kScaled) {
      float* scales = reinterpret_cast<float*>(context.scratch[thread]) + most_pixels() * kPanel;
      const RoundedRows rounded{reinterpret_cast<Value*>(copies), stride(), scales,
                                reinterpret_cast<int32_t*>(scales + most_scales())};
      Element* room = reinterpret_cast<Element*>(rounded.from(most_pixels()).values);
      const int at_once = depthwise_ ? count : kLanes;  // so that copies of windows stay in the first cache
      for (int row = 0; row < count; row += at_once) {
        const int some = std::min(at_once, count - row);
        const auto [values, pitch] = inputs_of(context, first + row, first + row + some, listed, room);
        round_rows<Product>(values, pitch, some, row_length_, rounded.from(row));
      }
      return {{copies, int64_t{sizeof(Value)} * stride()}, rounded.units, rounded.terms, count};
    } else {
      const auto [values, pitch] = inputs_of(context, first, end, listed, reinterpret_cast<Element*>(copies));
      return {{reinterpret_cast<const char*>(values), int64_t{sizeof(Element)} * pitch}, nullptr, nullptr, count};
    }
  }

  // The same rows before any rounding, and their pitch. They are made in `room` unless the input has them as they are.
  std::pair<const Element*, int64_t> inputs_of(const Context& context, int first, int end, const int* listed,
                                               Element* room) const {
    const View input = operands_.input;
    const Element* data = in_arena<Element>(context, input);
    if (in_place_ && !listed) return {data + int64_t{first} * input.pitch, input.pitch};
    if (depthwise_) {
      depthwise_->compute(context, first / unit_, end / unit_, room, stride());
      return {room, stride()};
    }
    const Window window = window_;
    const int columns = operands_.output.columns;
    for (int row = first; row < end; ++row) {
      const int pixel = listed ? listed[row] : row;
      copy_window(data, input, window, pixel / columns, pixel % columns, room + (row - first) * stride());
    }
    return {room, stride()};
  }

  // What one output pixel reads.
  YOLORT_ALWAYS_INLINE void copy_window(const Element* data, const View& input, const Window& window, int row,
                                        int column, Element* to) const {
    const int channels = padded(input.channels), left = column * window.stride - window.left;
    const bool in_one_piece =
        window.dilation == 1 && input.pitch == channels && left >= 0 && left + window.columns <= input.columns;
    for (int i = 0, y = row * window.stride - window.top; i < window.rows; ++i, y += window.dilation) {
      if (in_one_piece && y >= 0 && y < input.rows) {
        to = copy_blocks(data + (int64_t{y} * input.columns + left) * input.pitch, window.columns * channels, to);
        continue;
      }
      for (int j = 0, x = left; j < window.columns; ++j, x += window.dilation) {
        const bool inside = y >= 0 && y < input.rows && x >= 0 && x < input.columns;
        to = copy_blocks(inside ? data + (int64_t{y} * input.columns + x) * input.pitch : zeros_, channels, to);
      }
    }
  }

  // The results go to `fused` if it has an output, or to `head` if that is not null, or else to `sums`.
  void multiply_panel(const Rows& rows, int panel, float* sums, const FusedEpilogue<Element>& fused,
                      float* head) const {
    const int channel = filter_.panels.first(panel), width = filter_.panels.width(panel);
    const int most_steps = padded(divided_up(filter_.steps, divided_up(filter_.steps, kMostSteps)));
    for (int step = 0; step < filter_.steps; step += most_steps) {
      const int steps = std::min(most_steps, filter_.steps - step);
      const bool is_last = step + steps == filter_.steps;
      Tile<Product> tile{filter_.weights(panel, step),
                         steps,
                         step ? sums : filter_.bias + channel,
                         step ? width : 0,
                         sums,
                         width,
                         rows.scales,
                         filter_.scales(panel),
                         rows.terms,
                         step ? nullptr : filter_.terms(panel)};
      if (is_last) tile.fused = fused;
      if (is_last && head) tile.sums = head, tile.sums_stride = operands_.output.pitch;
      multiply<Product>(DenseRows{rows.values.at(0, step), rows.values.stride}, rows.count,
                        filter_.panels.vectors(panel), tile);
    }
  }

  const Operation& operation_;
  Operands operands_;
  Window window_;
  bool in_place_;
  int row_length_;
  const PackedFilter<Product>& filter_;
  const Element* zeros_;
  std::optional<DepthwiseLayer<Element>> depthwise_;
  int unit_, most_units_;  // a task is up to `most_units_` runs of `unit_` pixels
};

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
