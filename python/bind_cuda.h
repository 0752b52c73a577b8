// The CUDA kernels, on one stream of the current device. The tests bind the same class to emulated kernels, whose
// "device" is host memory.
#pragma once

#include "bind_ops.h"
#include "layer_arguments.h"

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

  void epilogue(py::object values, py::object fields) const {
    const Tensor tensor(values, "values", kOnDevice);
    const Epilogue epilogue = epilogue_from(fields, kOnDevice);
    tensor.expect(tensor.float_type() == epilogue.dtype && tensor.size() == epilogue.pixels * epilogue.channels &&
                      tensor.shape.size() == 4 && tensor.shape[1] == epilogue.channels,
                  "must have the type and the shape that the epilogue takes");
    cuda::epilogue(pixels_of(tensor), epilogue, stream);
  }

  void window_layer(const std::string& kind, py::object window, py::object input, py::object weights,
                    py::object epilogue) const {
    const WindowLayer layer = window_layer_from(kind, window, input, weights, epilogue, kOnDevice);
    if (layer.kind == WindowKind::kConvolution) return cuda::convolution(layer, stream);
    cuda::channelwise(layer, stream);
  }

  static void bind(py::module_& module) {
    Ops<Cuda>::bind(module, "Cuda")
        .def(py::init([](uintptr_t stream) { return Cuda{reinterpret_cast<Stream>(stream)}; }))
        .def("describe", &Cuda::describe)
        .def("preprocess", &Cuda::preprocess)
        .def("epilogue", &Cuda::epilogue)
        .def("window_layer", &Cuda::window_layer)
        .def("tensor_core_multiprocessors", [](const Cuda&) { return cuda::tensor_core_multiprocessors(); });
  }
};

}  // namespace yolort::python
