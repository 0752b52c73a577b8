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
  void region_loss(const Heads& heads, const LossProblem& problem) const { cuda::region_loss(heads, problem, stream); }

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

  using Step = std::pair<int32_t, float>;  // an Activation and its slope

  void epilogue(py::object values, py::object bias, Step before, py::object residual, Step after) const {
    const Tensor tensor(values, "values", kOnDevice, Access::kWrite);
    tensor.expect(tensor.shape.size() == 4 && tensor.size() > 0 && tensor.is_dense({0, 2, 3, 1}),
                  "must be channels-last");
    const void* added = nullptr;
    if (!residual.is_none()) {
      const Tensor other(residual, "residual", kOnDevice);
      other.expect(other.shape == tensor.shape && other.dtype == tensor.dtype && other.is_dense({0, 2, 3, 1}),
                   "must be like the values");
      added = other.data;
    }
    cuda::epilogue(
        {tensor.data, added, Tensor(bias, "bias", kOnDevice).as<float>("float32", {tensor.shape[1]}), tensor.size(),
         static_cast<int32_t>(tensor.shape[1]), tensor.float_type(), static_cast<Activation>(before.first),
         static_cast<Activation>(after.first), before.second, after.second},
        stream);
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
