// The CUDA kernels, on one stream of the current device. The tests bind the same class to emulated kernels, whose
// "device" is host memory.
#pragma once

#include "bind_ops.h"
#include "yolort/epilogue.h"

namespace yolort::python {

template <bool kDeviceMemory>
struct Cuda {
  static constexpr bool kOnDevice = kDeviceMemory;
  Stream stream;

  void decode(const Heads& heads, Thresholds thresholds, Candidates candidates) const {
    cuda::decode(heads, thresholds, candidates, stream);
  }
  void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
           Detections detections) const {
    cuda::nms(heads, thresholds, candidates, geometry, detections, stream);
  }
  void gather(const Heads& heads, const Gathering& gathering) const { cuda::gather(heads, gathering, stream); }
  void masks(const MaskProblem& problem) const { cuda::masks(problem, stream); }
  void loss(const Heads& heads, const AlignedLossProblem& problem) const { cuda::aligned_loss(heads, problem, stream); }
  void loss(const Heads& heads, const LossProblem& problem) const { cuda::region_loss(heads, problem, stream); }

  // Fills `table` and `geometry`, both in host memory, for frames that are on the device.
  void describe(const std::vector<FrameTuple>& frames, int width, int height, py::object fields, py::object table,
                py::object geometry) const {
    Frame* rows = Tensor(table, "table", false, Access::kWrite)
                      .as<Frame>("uint8", {static_cast<int64_t>(frames.size()), sizeof(Frame)});
    for (const Frame& frame : place_frames(frames, width, height, fields, geometry, kOnDevice)) *rows++ = frame;
  }

  void preprocess(py::object table, py::object output) const {
    const NetworkInput input = input_from(output, kOnDevice);
    cuda::preprocess(Tensor(table, "table", kOnDevice).as<Frame>("uint8", {input.batch, sizeof(Frame)}), input, stream);
  }

  // Some channels of a channels-last tensor that has the batch, grid and type of `like`.
  static Pixels pixels_of(const Tensor& tensor, const Tensor& like) {
    tensor.expect_shape({like.shape[0], -1, like.shape[2], like.shape[3]});
    tensor.expect(tensor.dtype == like.dtype, "must have the type of the values");
    const auto &shape = tensor.shape, &strides = tensor.strides;
    const int64_t pitch = shape[3] > 1 ? strides[3] : shape[2] > 1 ? strides[2] : shape[0] > 1 ? strides[0] : shape[1];
    const int64_t wanted[] = {shape[2] * shape[3] * pitch, 1, shape[3] * pitch, pitch};
    for (int axis = 0; axis < 4; ++axis) {
      tensor.expect(shape[axis] == 1 || strides[axis] == wanted[axis], "must be channels-last");
    }
    return {tensor.data, pitch};
  }

  // Each output comes with the first of the result's channels that it takes.
  void epilogue(py::object values, py::object bias, py::object before, py::object residual, py::object after,
                const std::vector<std::pair<py::object, int32_t>>& outputs) const {
    const Tensor tensor(values, "values", kOnDevice);
    tensor.expect(tensor.shape.size() == 4 && tensor.size() > 0, "must be [batch, channels, rows, columns]");
    require(outputs.size() <= kMaxEpilogueOutputs, "the epilogue has too many outputs");
    Epilogue epilogue{};
    epilogue.values = pixels_of(tensor, tensor);
    epilogue.channels = tensor.shape[1];
    epilogue.pixels = tensor.size() / epilogue.channels;
    epilogue.dtype = tensor.float_type();
    epilogue.before = activation_from(before);
    epilogue.after = activation_from(after);
    if (!bias.is_none()) epilogue.bias = Tensor(bias, "bias", kOnDevice).as<float>("float32", {epilogue.channels});
    if (!residual.is_none()) {
      const Tensor added(residual, "residual", kOnDevice);
      added.expect(added.shape == tensor.shape, "must have the shape of the values");
      epilogue.residual = pixels_of(added, tensor);
    }
    EpilogueOutput* next = epilogue.outputs;
    for (const auto& [object, first] : outputs) {
      const Tensor output(object, "each output", kOnDevice, Access::kWrite);
      const Pixels pixels = pixels_of(output, tensor);
      output.expect(first >= 0 && first + output.shape[1] <= epilogue.channels, "must take channels of the values");
      *next++ = {pixels, first, static_cast<int32_t>(output.shape[1])};
    }
    cuda::epilogue(epilogue, stream);
  }

  static void bind(py::module_& module) {
    Ops<Cuda>::bind(module, "Cuda")
        .def(py::init([](uintptr_t stream) { return Cuda{reinterpret_cast<Stream>(stream)}; }))
        .def("describe", &Cuda::describe)
        .def("preprocess", &Cuda::preprocess)
        .def("epilogue", &Cuda::epilogue);
  }
};

}  // namespace yolort::python
