// Python's arguments as the ops' own structures.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "tensor.h"
#include "yolort/heads.h"
#include "yolort/preprocess.h"

namespace yolort::python {

template <class T>
T field(py::handle object, const char* name) {
  try {
    return object.attr(name).cast<T>();
  } catch (const py::cast_error&) {
    throw py::type_error(std::string(name) + " has the wrong type");
  }
}

// The place of `name` among `names`.
template <class Names>
int index_of(const std::string& name, const Names& names, const char* what) {
  const auto found = std::find(std::begin(names), std::end(names), name);
  if (found == std::end(names)) throw py::value_error(name + " is no known " + what);
  return found - std::begin(names);
}

// From yolort.core.network.operations.Activation.
inline Activation activation_from(py::handle fields) {
  const int kind = index_of(field<std::string>(fields, "kind"), kActivationNames, "activation");
  const float slope = field<float>(fields, "slope");
  require(slope >= 0 && slope <= 1, "an activation's slope is not from 0 to 1");
  return {static_cast<ActivationKind>(kind), slope};
}

// From yolort.core.network.operations.Window.
inline Window window_from(py::handle fields) {
  return {field<int>(fields, "rows"),     field<int>(fields, "columns"), field<int>(fields, "stride"),
          field<int>(fields, "dilation"), field<int>(fields, "top"),     field<int>(fields, "left")};
}

// From yolort.core.heads.HeadFields.
inline HeadSpec head_spec_from(py::handle fields) {
  HeadSpec spec;
  spec.classes = field<int32_t>(fields, "classes");
  spec.width = field<int32_t>(fields, "width");
  spec.height = field<int32_t>(fields, "height");
  spec.kinds = field<std::vector<int32_t>>(fields, "kinds");
  spec.anchor_counts = field<std::vector<int32_t>>(fields, "anchor_counts");
  spec.bins = field<std::vector<int32_t>>(fields, "bins");
  spec.anchors = field<std::vector<float>>(fields, "anchors");
  spec.scales = field<std::vector<float>>(fields, "scales");
  spec.extra_branch = field<std::vector<float>>(fields, "extra_branch");
  return spec;
}

// These two are from yolort.core.preprocessing.PreprocessFields.
inline Placement placement_from(py::handle fields) {
  const auto [fit_width, fit_height] = field<std::pair<int32_t, int32_t>>(fields, "fit");
  return {field<bool>(fields, "letterbox"),
          field<bool>(fields, "corner"),
          field<bool>(fields, "round_nearest"),
          field<bool>(fields, "one_ratio"),
          fit_width,
          fit_height};
}

inline PixelFormat format_from(py::handle fields) {
  const auto gain = field<std::array<float, 3>>(fields, "gain"), bias = field<std::array<float, 3>>(fields, "bias");
  return {field<float>(fields, "fill"),
          {gain[0], gain[1], gain[2]},
          {bias[0], bias[1], bias[2]},
          field<bool>(fields, "bgr"),
          field<bool>(fields, "eight_bit")};
}

// layout, arrays, (Kr, Kb), full range: see yolort/core/frame.py.
using FrameTuple = std::tuple<std::string, std::vector<py::object>, std::pair<double, double>, bool>;

inline HeadTensor head_tensor(const Tensor& tensor, int64_t batch) {
  tensor.expect_shape({batch, -1, -1, -1});
  const auto &shape = tensor.shape, &strides = tensor.strides;
  tensor.expect(tensor.size() == 0 || shape[2] == 1 || shape[3] == 1 || strides[2] == shape[3] * strides[3],
                "must have evenly spaced cells: make it contiguous or channels-last");
  return {tensor.data,
          strides[0],
          strides[1],
          shape[3] == 1 ? strides[2] : strides[3],
          static_cast<int32_t>(shape[1]),
          static_cast<int32_t>(shape[2]),
          static_cast<int32_t>(shape[3])};
}

// A head is one joined tensor, or a dict with a tensor for each of its branches.
inline std::vector<py::object> tensors_of(const py::object& head) {
  if (!py::isinstance<py::dict>(head)) return {head};
  std::vector<py::object> tensors;
  for (const char* name : kBranchNames) {
    if (head.contains(name)) tensors.push_back(head[name]);
  }
  require(tensors.size() == py::len(head), "a head has a branch of no known name");
  return tensors;
}

inline Heads heads_from(const std::vector<py::object>& objects, py::handle fields, const py::object& tree,
                        bool on_device) {
  const HeadSpec spec = head_spec_from(fields);
  require(!objects.empty(), "there must be at least one head");
  std::vector<HeadTensors> tensors;
  DType dtype{};
  int64_t batch = -1;
  for (const py::object& head : objects) {
    tensors.emplace_back();
    for (const py::object& object : tensors_of(head)) {
      const Tensor tensor(object, "each head", on_device);
      tensor.expect(batch < 0 || tensor.float_type() == dtype, "must have the same type");
      tensors.back().push_back(head_tensor(tensor, batch));
      dtype = tensor.float_type();
      batch = tensor.shape[0];
    }
  }
  const TreeNode* nodes = tree.is_none()
                              ? nullptr
                              : Tensor(tree, "tree", on_device).as<TreeNode>("int32", {spec.classes, kWords<TreeNode>});
  return bind_heads(spec, tensors, dtype, batch, nodes);
}

inline Frame frame_from(const FrameTuple& fields, bool on_device, Access access = Access::kRead) {
  const auto& [layout, objects, luma, full_range] = fields;
  const size_t wanted = layout == "bgr" || layout == "rgb" ? 1 : layout == "nv12" ? 2 : layout == "i420" ? 3 : 0;
  require(wanted && objects.size() == wanted, "a frame is one bgr or rgb array, two nv12 planes or three i420 planes");
  std::vector<Tensor> arrays;
  for (const py::object& object : objects) {
    const Tensor& array = arrays.emplace_back(object, "a frame", on_device, access);
    array.expect(array.dtype == "uint8", "must be uint8, not " + array.dtype);
    array.expect(array.shape.size() >= 2 && array.size() > 0, "must have rows and columns");
  }
  const auto plane = [](const Tensor& array, int channel) {
    const int64_t offset = channel ? channel * array.strides[2] : 0;
    return Plane{reinterpret_cast<const uint8_t*>(array.data) + offset, array.strides[0], array.strides[1]};
  };
  Frame frame{};
  const Tensor& first = arrays[0];
  frame.height = first.shape[0];
  frame.width = first.shape[1];
  if (wanted == 1) {
    first.expect_shape({-1, -1, -1});
    const bool grey = first.shape[2] < 3;
    for (int c = 0; c < 3; ++c) frame.planes[c] = plane(first, grey ? 0 : layout == "rgb" ? c : 2 - c);
    return frame;
  }
  const int64_t rows = (first.shape[0] + 1) / 2, columns = (first.shape[1] + 1) / 2;
  first.expect_shape({-1, -1});
  for (size_t i = 1; i < wanted; ++i) {
    wanted == 2 ? arrays[i].expect_shape({rows, columns, 2}) : arrays[i].expect_shape({rows, columns});
  }
  frame.planes[0] = plane(first, 0);
  frame.planes[1] = plane(arrays[1], 0);
  frame.planes[2] = plane(arrays.back(), wanted == 2);
  frame.is_yuv = 1;
  frame.matrix = yuv_matrix(luma.first, luma.second, full_range);
  return frame;
}

// Describes and places each frame, and fills `geometry`, which is in host memory.
inline std::vector<Frame> place_frames(const std::vector<FrameTuple>& frames, int width, int height, py::handle fields,
                                       const py::object& geometry, bool on_device) {
  Geometry* rows = Tensor(geometry, "geometry", false, Access::kWrite)
                       .as<Geometry>("float32", {static_cast<int64_t>(frames.size()), kWords<Geometry>});
  const Placement placement = placement_from(fields);
  const PixelFormat format = format_from(fields);
  std::vector<Frame> table;
  for (const FrameTuple& frame : frames) {
    *rows++ = place(table.emplace_back(frame_from(frame, on_device)), width, height, placement);
    table.back().format = format;
  }
  return table;
}

inline NetworkInput input_from(const py::object& object, bool on_device) {
  const Tensor input(object, "input", on_device, Access::kWrite);
  input.expect_shape({-1, -1, -1, -1});
  const bool interleaved = input.shape[1] == kInterleavedChannels && input.is_dense({0, 2, 3, 1}) &&
                           reinterpret_cast<uintptr_t>(input.data) % 16 == 0;
  input.expect(interleaved || (input.shape[1] == 3 && input.is_dense({0, 1, 2, 3})),
               "must be contiguous with 3 channels, or channels-last with 8");
  return {input.data,
          input.float_type(),
          interleaved,
          static_cast<int32_t>(input.shape[0]),
          static_cast<int32_t>(input.shape[3]),
          static_cast<int32_t>(input.shape[2])};
}

// The checked arguments of cpu::preprocess. Making it fills `geometry`.
struct HostPreprocess {
  NetworkInput input;
  std::vector<Frame> table;

  HostPreprocess(const std::vector<FrameTuple>& frames, py::handle fields, const py::object& output,
                 const py::object& geometry)
      : input(input_from(output, false)) {
    require(input.dtype == DType::kFloat32 && !input.interleaved, "on the CPU the input is float32 NCHW");
    require(static_cast<size_t>(input.batch) == frames.size(), "the input must have a row for each frame");
    table = place_frames(frames, input.width, input.height, fields, geometry, false);
  }
};

}  // namespace yolort::python
