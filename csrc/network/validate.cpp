// Operations come from a file, so nothing about them is trusted.
#include <algorithm>

#include "network/layer.h"

namespace yolort::network {
namespace {

constexpr int kMostChannels = 1 << 20, kWidestWindow = 64;

bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

// Returns where the range is stored.
Storage check_range(const ChannelRange& range, const std::vector<Buffer>& buffers, bool in_blocks) {
  require(within(range.buffer, 0, buffers.size() - int64_t{1}), "a tensor is in no known buffer");
  const Buffer& buffer = buffers[range.buffer];
  require(within(buffer.channels, 1, kMostChannels) && within(range.channels, 1, buffer.channels) &&
              within(range.first, 0, buffer.channels - range.channels),
          "a tensor lies outside its buffer");
  require(!in_blocks || range.first % kChannelBlock == 0, "a tensor does not start a block of channels");
  require(buffer.storage != Storage::kImage || (buffer.channels == 3 && range.channels == 3),
          "the image has three channels");
  return buffer.storage;
}

void check_window(const Window& window) {
  for (int side : {window.rows, window.columns, window.stride, window.dilation}) {
    require(within(side, 1, kWidestWindow), "a window has no usable size");
  }
  require(within(window.top, 0, kWidestWindow) && within(window.left, 0, kWidestWindow),
          "a window's padding is too wide");
}

void check_filter(const Filter& filter, int64_t outputs, int64_t inputs) {
  check_window(filter.window);
  require(filter.weights.count == outputs * inputs * filter.window.rows * filter.window.columns &&
              filter.bias.count == outputs,
          "a filter has the wrong number of weights");
}

void check_convolution(const Operation& operation, bool reads_image) {
  const int inputs = operation.inputs[0].channels, outputs = operation.output.channels;
  const bool has_residual = operation.inputs.size() == 2;
  require(operation.filter || operation.depthwise, "a convolution needs a filter");
  require(!has_residual || operation.inputs[1].channels == outputs, "a residual has other channels");
  if (const auto& depthwise = operation.depthwise) {
    const Window& window = depthwise->window;
    check_filter(*depthwise, inputs, 1);
    require(!reads_image && !operation.pool && window.rows == window.columns && window.rows % 2 == 1 &&
                within(window.rows, 3, 7) && window.stride <= 2 && window.dilation == 1,
            "a depthwise filter must be 3x3, 5x5 or 7x7, of stride 1 or 2");
    require(operation.filter ? is_pointwise(operation.filter->window) : outputs == inputs && !has_residual,
            "only a 1x1 filter can follow a depthwise one");
  }
  if (const auto& filter = operation.filter) {
    check_filter(*filter, outputs, inputs);
    require(!reads_image || (filter->window.dilation == 1 && filter->window.stride <= 2),
            "the first layer's stride is over 2");
    require(!operation.pool || ((reads_image || suits_winograd(filter->window)) && !has_residual),
            "this convolution cannot pool");
  }
}

// Whether the operation has the inputs and the channels that its kind needs.
bool fits(const Operation& operation) {
  const std::vector<ChannelRange>& inputs = operation.inputs;
  const int64_t channels = inputs[0].channels, outputs = operation.output.channels;
  const int64_t block = operation.window.stride * operation.window.stride;
  const auto is_channel = [&](int32_t index) { return within(index, 0, channels - 1); };
  switch (operation.kind) {
    case Kind::kConvolution:
      return inputs.size() <= 2;
    case Kind::kAdd:
      return inputs.size() == 2 && outputs == channels && inputs[1].channels == channels;
    case Kind::kMultiply:
      return inputs.size() == 2 && outputs == channels && (inputs[1].channels == channels || inputs[1].channels == 1);
    case Kind::kScale:
      return outputs == channels && operation.filter && operation.filter->weights.count == channels &&
             operation.filter->bias.count == channels;
    case Kind::kSelect:
      return static_cast<int64_t>(operation.indices.size()) == outputs &&
             std::all_of(operation.indices.begin(), operation.indices.end(), is_channel);
    case Kind::kSpaceToDepth:
      return outputs == channels * block;
    case Kind::kDarknetReorg:
      return outputs == channels * block && channels % block == 0;
    case Kind::kDepthToSpace:
      return outputs * block == channels;
    case Kind::kAttention:
      return inputs.size() == 3 && inputs[1].channels == channels && inputs[2].channels == outputs &&
             operation.heads > 0 && operation.areas > 0 && channels % operation.heads == 0 &&
             outputs % operation.heads == 0;
    default:
      return outputs == channels;
  }
}

bool is_scaled(const View& small, const View& large, int scale) {
  return small.rows * scale == large.rows && small.columns * scale == large.columns;
}

bool grids_fit(const Operation& operation, const Operands& operands) {
  const View &input = operands.input, &output = operands.output;
  const auto like_output = [&](const std::optional<View>& view) { return !view || is_scaled(*view, output, 1); };
  switch (operation.kind) {
    case Kind::kConvolution:  // a window reads zeros wherever it leaves its input
      return like_output(operands.second) && like_output(operands.gate);
    case Kind::kMaxPool:
    case Kind::kAveragePool:
      return true;
    case Kind::kGlobalMaxPool:
    case Kind::kGlobalAveragePool:
      return output.pixels() == 1;
    case Kind::kUpsample:
    case Kind::kDepthToSpace:
      return is_scaled(input, output, operation.window.stride);
    case Kind::kSpaceToDepth:
    case Kind::kDarknetReorg:
      return is_scaled(output, input, operation.window.stride);
    case Kind::kMultiply:
      return like_output(input) && (like_output(operands.second) || operands.second->pixels() == 1);
    case Kind::kAttention:
      return like_output(input) && like_output(operands.second) && like_output(operands.third) &&
             output.pixels() % operation.areas == 0;
    default:
      return like_output(input) && like_output(operands.second);
  }
}

}  // namespace

void validate(const Operation& operation, const std::vector<Buffer>& buffers) {
  const bool is_copy = operation.kind == Kind::kCopy, is_convolution = operation.kind == Kind::kConvolution;
  require(within(operation.inputs.size(), 1, 3), "an operation has no usable number of inputs");
  for (size_t i = 0; i < operation.inputs.size(); ++i) {
    const Storage storage = check_range(operation.inputs[i], buffers, !is_copy);
    require(storage == Storage::kArena || (storage == Storage::kImage && is_convolution && i == 0),
            "this operation reads only from the arena");
  }
  const Storage storage = check_range(operation.output, buffers, !is_copy);
  require(
      storage == Storage::kArena || (storage == Storage::kOutput && (is_copy || (is_convolution && operation.filter))),
      "this operation writes only to the arena");
  check_window(operation.window);
  require(fits(operation), "an operation has the wrong inputs or channels");
  if (is_convolution) check_convolution(operation, buffers[operation.inputs[0].buffer].storage == Storage::kImage);
  if (operation.gate < 0 && !operation.in_regions) return;
  require((operation.in_regions ? operation.gate < 0
                                : check_range({operation.gate, 0, 1}, buffers, true) == Storage::kOutput) &&
              is_convolution && operation.filter && !operation.depthwise && !operation.pool &&
              buffers[operation.inputs[0].buffer].storage == Storage::kArena && within(operation.reach, 0, INT16_MAX),
          "this operation cannot have a gate");
}

void validate(const Operation& operation, const Operands& operands) {
  require(grids_fit(operation, operands), "an operation's tensors have grids that do not fit each other");
}

}  // namespace yolort::network
