// A convolution as one matrix product. Its rows are the input's pixels where they lie (1x1), or copies of the windows
// (strided, dilated or large filters), or the pixels of a depthwise convolution that never leave the cache.
#pragma once

#include "network/kernels/depthwise.h"
#include "network/kernels/epilogue.h"
#include "network/kernels/packing.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

template <class Product>
class DirectLayer final : public Layer {
 public:
  using Element = typename Product::Element;

  struct Weights {
    Weights(const PackingContext& packing, const Operation& operation)
        : channels(operation.inputs[0].channels),
          taps(operation.filter->window.rows * operation.filter->window.columns),
          // A copied window has whole blocks of channels. A single pixel needs only the channels that it has.
          filter(packing, *operation.filter, operation.output.channels, taps == 1 ? channels : taps * padded(channels),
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
    return sums_bytes() + (in_place_ ? 0 : sizeof(Element) * most_pixels() * stride());
  }

  void run(const Context& context) const override {
    const int units = operands_.output.pixels() / unit_, threads = context.pool.threads();
    const int least = divided_up(units, most_units_), panels = filter_.panels.count();
    // Where pixels are few and weights many, the threads share out the weights, so that each is fetched only once.
    const bool by_panel = !depthwise_ && is_large() && operands_.output.pixels() < 2 * filter_.panels.channels();
    const int groups = by_panel ? task_count(context, in_place_ ? 2 * threads : threads, panels) : 1;
    const int strips = groups >= threads ? least : task_count(context, least, units);
    const Epilogue<Element> epilogue(operation_, operands_, context);
    context.pool.run(strips * groups, [&](int task, int thread) {
      const int strip = task % strips, group = task / strips;
      const int first = boundary(units, strip, strips) * unit_, end = boundary(units, strip + 1, strips) * unit_;
      float* sums = reinterpret_cast<float*>(context.scratch[thread]);
      const DenseRows rows =
          rows_of(context, first, end, reinterpret_cast<Element*>(context.scratch[thread] + sums_bytes()));
      for (int panel = boundary(panels, group, groups); panel < boundary(panels, group + 1, groups); ++panel) {
        compute(rows, first, end - first, panel, sums, epilogue);
      }
    });
  }

 private:
  static constexpr int kCachedWeights = 192 << 10, kCachedRows = 24 << 10;  // bytes, for the second and the first cache
  static constexpr int kFewestPixels = 48, kMostPixels = 192;
  static constexpr int kMostSteps = 512;  // at a time, so that a deep panel stays in the second cache

  bool is_large() const { return int64_t{4} * filter_.steps * filter_.panels.channels() > kCachedWeights; }
  size_t most_pixels() const { return size_t{1} * most_units_ * unit_; }
  size_t sums_bytes() const { return most_pixels() * kPanel * sizeof(float); }
  // Rows a multiple of 4 KiB apart would compete for the same places in the cache.
  int64_t stride() const { return row_length_ + (row_length_ % 512 ? 0 : 32); }

  DenseRows rows_of(const Context& context, int first, int end, Element* scratch) const {
    const View& input = operands_.input;
    const Element* data = in_arena<Element>(context, input);
    constexpr int64_t kBytes = sizeof(Element);
    if (in_place_) return {reinterpret_cast<const char*>(data + int64_t{first} * input.pitch), kBytes * input.pitch};
    if (depthwise_) {
      depthwise_->compute(context, first / unit_, end / unit_, scratch, stride());
    } else {
      copy_windows(data, first, end, scratch);
    }
    return {reinterpret_cast<const char*>(scratch), kBytes * stride()};
  }

  // Whole blocks of channels. Returns their end.
  static YOLORT_ALWAYS_INLINE Element* copy(const Element* from, int count, Element* to) {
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

  void copy_windows(const Element* data, int first, int end, Element* scratch) const {
    const View input = operands_.input;
    const Window window = window_;
    const int columns = operands_.output.columns, channels = padded(input.channels);
    const bool in_one_piece = window.dilation == 1 && input.pitch == channels;  // a line of the window
    int row = first / columns, column = first % columns;
    for (int pixel = first; pixel < end; ++pixel) {
      Element* to = scratch + (pixel - first) * stride();
      for (int i = 0, y = row * window.stride - window.top; i < window.rows; ++i, y += window.dilation) {
        const int left = column * window.stride - window.left;
        if (in_one_piece && y >= 0 && y < input.rows && left >= 0 && left + window.columns <= input.columns) {
          to = copy(data + (int64_t{y} * input.columns + left) * input.pitch, window.columns * channels, to);
          continue;
        }
        for (int j = 0, x = left; j < window.columns; ++j, x += window.dilation) {
          const bool inside = y >= 0 && y < input.rows && x >= 0 && x < input.columns;
          to = copy(inside ? data + (int64_t{y} * input.columns + x) * input.pitch : zeros_, channels, to);
        }
      }
      if (++column == columns) column = 0, ++row;
    }
  }

  void compute(DenseRows rows, int pixel, int count, int panel, float* sums, const Epilogue<Element>& epilogue) const {
    const int channel = filter_.panels.first(panel), width = filter_.panels.width(panel);
    const int parts = divided_up(filter_.steps, kMostSteps);
    const FusedEpilogue<Element> fused = epilogue.fused().from(pixel, channel);
    float* const head = epilogue.in_head(pixel, channel, width);
    for (int part = 0; part < parts; ++part) {
      const int step = boundary(filter_.steps, part, parts), steps = boundary(filter_.steps, part + 1, parts) - step;
      Tile<Product> tile{
          filter_.weights(panel, step), steps, part ? sums : filter_.bias + channel, part ? width : 0, sums, width};
      if (part + 1 == parts) tile.fused = fused;
      if (part + 1 == parts && head) tile.sums = head, tile.sums_stride = operands_.output.pitch;
      multiply<Product>(DenseRows{rows.at(0, step), rows.stride}, count, width / kLanes, tile);
    }
    if (!fused.output && !head) epilogue.finish({sums, width, channel, pixel, count});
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
