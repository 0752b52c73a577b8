// The checked arguments of the cuda backend's epilogue and its own layers.
#pragma once

#include "arguments.h"
#include "yolort/window_layer.h"

namespace yolort::python {

// Some channels of a channels-last tensor.
inline Pixels pixels_of(const Tensor& tensor) {
  tensor.expect(tensor.shape.size() == 4 && tensor.size() > 0, "must be [batch, channels, rows, columns]");
  const auto &shape = tensor.shape, &strides = tensor.strides;
  const int64_t pitch = shape[3] > 1 ? strides[3] : shape[2] > 1 ? strides[2] : shape[0] > 1 ? strides[0] : shape[1];
  const int64_t wanted[] = {shape[2] * shape[3] * pitch, 1, shape[3] * pitch, pitch};
  for (int axis = 0; axis < 4; ++axis) {
    tensor.expect(shape[axis] == 1 || strides[axis] == wanted[axis], "must be channels-last");
  }
  return {tensor.data, pitch};
}

using Outputs = std::vector<std::pair<py::object, int32_t>>;

// An epilogue's first output, which takes all of its channels, and so has its shape and type.
inline Tensor whole_output(py::handle fields, bool on_device) {
  const auto outputs = field<Outputs>(fields, "outputs");
  require(!outputs.empty() && outputs.size() <= kMaxEpilogueOutputs, "an epilogue has no outputs, or too many");
  const Tensor whole(outputs[0].first, "the first output", on_device);
  whole.expect_shape({-1, -1, -1, -1});
  return whole;
}

// From yolort.backends.cuda_network.layers.Epilogue.
inline Epilogue epilogue_from(py::handle fields, bool on_device) {
  const Tensor whole = whole_output(fields, on_device);
  const auto like_whole = [&](const Tensor& tensor, int64_t channels) {
    tensor.expect_shape({whole.shape[0], channels, whole.shape[2], whole.shape[3]});
    tensor.expect(tensor.dtype == whole.dtype, "must have the type of the first output");
    return pixels_of(tensor);
  };
  Epilogue epilogue{};
  epilogue.channels = whole.shape[1];
  epilogue.pixels = whole.shape[0] * whole.shape[2] * whole.shape[3];
  epilogue.dtype = whole.float_type();
  epilogue.before = activation_from(fields.attr("before"));
  epilogue.after = activation_from(fields.attr("after"));
  if (const py::object bias = fields.attr("bias"); !bias.is_none()) {
    epilogue.bias = Tensor(bias, "bias", on_device).as<float>("float32", {epilogue.channels});
  }
  if (const py::object residual = fields.attr("residual"); !residual.is_none()) {
    epilogue.residual = like_whole(Tensor(residual, "residual", on_device), epilogue.channels);
  }
  EpilogueOutput* next = epilogue.outputs;
  for (const auto& [object, first] : field<Outputs>(fields, "outputs")) {
    const Tensor output(object, "each output", on_device, Access::kWrite);
    const Pixels pixels = like_whole(output, -1);
    output.expect(first >= 0 && first + output.shape[1] <= epilogue.channels, "must take channels of the result");
    *next++ = {pixels, first, static_cast<int32_t>(output.shape[1])};
  }
  return epilogue;
}

inline bool has_whole_packs(Pixels tensor, int64_t channels) {
  return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && tensor.pitch % kPack == 0 && channels % kPack == 0;
}

inline WindowLayer window_layer_from(const std::string& kind, py::handle window, py::handle input, py::handle weights,
                                     py::handle epilogue, bool on_device) {
  const Tensor source(input, "input", on_device), whole = whole_output(epilogue, on_device);
  WindowLayer layer{};
  layer.kind = static_cast<WindowKind>(index_of(kind, kWindowKindNames, "layer"));
  layer.window = window_from(window);
  layer.input = pixels_of(source);
  layer.input_channels = source.shape[1];
  layer.input_rows = source.shape[2];
  layer.input_columns = source.shape[3];
  layer.rows = whole.shape[2];
  layer.columns = whole.shape[3];
  layer.epilogue = epilogue_from(epilogue, on_device);

  const Window& own = layer.window;
  const int64_t channels = layer.epilogue.channels, taps = int64_t{own.rows} * own.columns;
  const int64_t depth = taps * layer.input_channels;
  require(own.rows > 0 && own.columns > 0 && own.stride > 0 && own.dilation > 0, "a window's sides must be positive");
  source.expect(source.dtype == "float16" && whole.dtype == "float16", "and the outputs must be float16");
  source.expect_shape({whole.shape[0], layer.kind == WindowKind::kConvolution ? -1 : channels, -1, -1});
  source.expect(has_whole_packs(layer.input, layer.input_channels), "must be whole, aligned packs of channels");
  require(!layer.epilogue.residual.data || has_whole_packs(layer.epilogue.residual, channels),
          "residual must be whole, aligned packs of channels");
  require(source.size() / layer.input_channels * layer.input.pitch <= kMaxLayerElements &&
              whole.size() <= kMaxLayerElements,
          "the layer is too large");

  const auto blocks = [](int64_t count) { return (count + kWeightBlock - 1) / kWeightBlock; };
  if (layer.kind == WindowKind::kConvolution) {
    require(depth <= kMaxLayerDepth, "the convolution is too deep");
    layer.weights = Tensor(weights, "weights", on_device)
                        .as<std::max_align_t>("float16", {blocks(channels), blocks(depth), 4, 8, 4, kPack});
  } else if (layer.kind == WindowKind::kDepthwise) {
    layer.weights =
        Tensor(weights, "weights", on_device).as<std::max_align_t>("float16", {own.rows, own.columns, channels});
  } else if (layer.kind == WindowKind::kUpsample) {
    whole.expect_shape({-1, -1, source.shape[2] * own.stride, source.shape[3] * own.stride});
  }
  return layer;
}

}  // namespace yolort::python
