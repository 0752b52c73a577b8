// Operations come from a file, so nothing about them is trusted.
#include <algorithm>

#include "network/layer.h"

namespace yolort::network {
namespace {

constexpr int kLongestSide = 1 << 14, kMostChannels = 1 << 20, kWidestWindow = 64;

bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

// `channels` of each pixel are touched.
void check_view(const View& view, int channels, const Buffers& buffers) {
  require(within(view.rows, 1, kLongestSide) && within(view.columns, 1, kLongestSide), "a tensor has no usable size");
  require(within(view.buffer, View::kImage, buffers.heads.size() - int64_t{1}), "a tensor is in no known buffer");
  if (view.buffer == View::kImage) {
    return require(view.channels == 3 && view.offset == 0 && int64_t{3} * view.pixels() == buffers.image,
                   "the image has another size");
  }
  const int64_t size = view.buffer == View::kArena ? buffers.arena : buffers.heads[view.buffer];
  require(within(view.pitch, channels, kMostChannels) && within(view.offset, 0, size) &&
              view.offset + (view.pixels() - int64_t{1}) * view.pitch + channels <= size &&
              int64_t{view.pixels()} * view.pitch <= INT32_MAX,
          "a tensor lies outside its buffer");
}

void check_blocks(const View& view, const Buffers& buffers) {
  require(view.buffer == View::kArena, "this operation needs a tensor in the arena");
  check_view(view, padded(view.channels), buffers);
}

void check_window(const Window& window) {
  for (int side : {window.rows, window.columns, window.stride, window.dilation}) {
    require(within(side, 1, kWidestWindow), "a window has no usable size");
  }
  require(within(window.top, 0, kWidestWindow) && within(window.left, 0, kWidestWindow),
          "a window's padding is too wide");
}

void check_step(const Step& step) {
  require(step.activation >= Activation::kLinear && step.activation <= Activation::kMish, "unknown activation");
  require(step.activation != Activation::kLeaky || (step.slope >= 0 && step.slope <= 1), "a slope is not from 0 to 1");
}

void check_filter(const Filter& filter, int64_t outputs, int64_t inputs) {
  check_window(filter.window);
  check_step(filter.step);
  require(filter.weights.count == outputs * inputs * filter.window.rows * filter.window.columns &&
              (filter.bias.count == 0 || filter.bias.count == outputs),
          "a filter has the wrong number of weights");
}

bool same_size(const View& a, const View& b) { return a.rows == b.rows && a.columns == b.columns; }

void check_convolution(const Operation& operation, const Buffers& buffers) {
  const View &input = operation.input, &output = operation.output;
  const bool first = input.buffer == View::kImage;
  first ? check_view(input, 3, buffers) : check_blocks(input, buffers);
  output.buffer >= 0 && operation.filter ? check_view(output, output.channels, buffers) : check_blocks(output, buffers);
  require(operation.filter || operation.depthwise, "a convolution needs a filter");
  if (const auto& depthwise = operation.depthwise) {
    const Window& window = depthwise->window;
    check_filter(*depthwise, input.channels, 1);
    require(!first && !operation.pool && window.rows == window.columns && (window.rows == 3 || window.rows == 5) &&
                window.stride <= 2 && window.dilation == 1,
            "a depthwise filter must be 3x3 or 5x5, of stride 1 or 2");
    require(operation.filter ? is_pointwise(operation.filter->window)
                             : output.channels == input.channels && !operation.residual,
            "only a 1x1 filter can follow a depthwise one");
  }
  if (const auto& filter = operation.filter) {
    check_filter(*filter, output.channels, input.channels);
    require(!first || (filter->window.dilation == 1 && filter->window.stride <= 2),
            "the first layer's stride is over 2");
    require(!operation.pool || ((first || suits_winograd(filter->window)) && !operation.residual),
            "this convolution cannot pool");
  }
}

}  // namespace

void validate(const Operation& operation, const Buffers& buffers) {
  const View &input = operation.input, &output = operation.output;
  for (const View& view : {input, output, operation.residual.value_or(output)}) {
    require(within(view.channels, 1, kMostChannels), "a tensor has no usable number of channels");
  }
  require(output.buffer != View::kImage, "the image cannot be written");
  check_step(operation.after);
  check_window(operation.window);
  if (const auto& residual = operation.residual) {
    check_blocks(*residual, buffers);
    require(same_size(*residual, output) && residual->channels == output.channels, "a residual has another shape");
  }
  if (operation.kind == Kind::kConvolution) return check_convolution(operation, buffers);
  if (operation.kind == Kind::kCopyChannels) {
    require(input.buffer == View::kArena && within(operation.zeros, 0, kChannelBlock), "channels cannot be copied so");
    check_view(input, input.channels, buffers);
    check_view(output, output.channels + operation.zeros, buffers);
  } else {
    check_blocks(input, buffers);
    check_blocks(output, buffers);
  }
  if (operation.kind == Kind::kGather) {
    const int64_t count = int64_t{input.pixels()} * input.channels;
    const auto inside = [&](int32_t index) { return within(index, 0, count - 1); };
    return require(static_cast<int64_t>(operation.indices.size()) == int64_t{output.pixels()} * output.channels &&
                       std::all_of(operation.indices.begin(), operation.indices.end(), inside),
                   "a gather reaches outside its input");
  }
  const int scale = operation.kind == Kind::kUpsample ? operation.window.stride : 1;
  require(input.channels == output.channels, "an operation changes the number of channels");
  require(operation.kind == Kind::kMaxPool ||
              (input.rows * scale == output.rows && input.columns * scale == output.columns),
          "an operation's output has the wrong size");
  require(operation.kind != Kind::kAdd || operation.residual, "a sum needs two tensors");
}

}  // namespace yolort::network
