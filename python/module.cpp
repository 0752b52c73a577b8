// yolort._C. yolort/_C.pyi documents it.
#include "bind_augment.h"
#include "bind_layouts.h"
#include "bind_ops.h"
#include "bind_paint.h"
#include "common/pixels.h"
#include "yolort/outline.h"
#ifdef YOLORT_CUDA_VERSION
#include "bind_cuda.h"
#endif

namespace yolort::python {

void bind_network(py::module_& module);

namespace {

struct Cpu {
  static constexpr bool kOnDevice = false;
  int threads;

  void decode(const Heads& heads, Thresholds thresholds, Candidates candidates) const {
    cpu::decode(heads, thresholds, candidates);
  }
  void nms(const Heads& heads, Thresholds thresholds, Candidates candidates, const Geometry* geometry,
           Detections detections) const {
    cpu::nms(heads, thresholds, candidates, geometry, detections);
  }
  void gather(const Heads& heads, const Gathering& gathering) const { cpu::gather(heads, gathering); }
  void masks(const MaskProblem& problem) const { cpu::masks(problem); }
  void loss(const Heads& heads, const AlignedLossProblem& problem) const { cpu::aligned_loss(heads, problem, threads); }
  void loss(const Heads& heads, const LossProblem& problem) const { cpu::region_loss(heads, problem, threads); }

  void preprocess(const std::vector<FrameTuple>& frames, py::object fields, py::object output,
                  py::object geometry) const {
    const HostPreprocess job(frames, fields, output, geometry);
    py::gil_scoped_release unlocked;
    cpu::preprocess(job.table.data(), job.input);
  }
};

py::array_t<uint8_t> to_bgr(const FrameTuple& fields) {
  const Frame frame = frame_from(fields, false);
  py::array_t<uint8_t> pixels({frame.height, frame.width, 3});
  uint8_t* data = pixels.mutable_data();
  {
    py::gil_scoped_release unlocked;
    cpu::to_bgr(frame, data);
  }
  return pixels;
}

py::array_t<int32_t> outline(py::object mask) {
  const Tensor tensor(mask, "mask", false);
  const uint8_t* pixels = tensor.as<uint8_t>("uint8", {-1, -1});
  const std::vector<cpu::Corner> corners = cpu::outline(pixels, tensor.shape[1], tensor.shape[0]);
  return py::array_t<int32_t>({corners.size(), size_t{2}}, reinterpret_cast<const int32_t*>(corners.data()));
}

Frame placed(int frame_width, int frame_height, int width, int height, py::object fields) {
  Frame frame{};
  frame.width = frame_width;
  frame.height = frame_height;
  place(frame, width, height, placement_from(fields));
  return frame;
}

py::tuple placement(int frame_width, int frame_height, int width, int height, py::object fields) {
  const Frame frame = placed(frame_width, frame_height, width, height, fields);
  return py::make_tuple(frame.left, frame.top, frame.fitted_width, frame.fitted_height);
}

// For each row of a frame, whether preprocess gives it any weight.
py::array_t<bool> rows_read(int frame_width, int frame_height, int width, int height, py::object fields) {
  const Frame frame = placed(frame_width, frame_height, width, height, fields);
  const bool eight_bit = field<bool>(fields, "eight_bit");
  py::array_t<bool> rows(frame_height);
  bool* read = rows.mutable_data();
  std::fill_n(read, frame_height, false);
  for (int row = 0; row < frame.fitted_height; ++row) {
    const Taps down = taps(row, frame_height, frame.fitted_height, eight_bit);
    read[down.first] = true;
    read[down.second] |= down.weight != 0;
  }
  return rows;
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  Ops<Cpu>::bind(module, "Cpu").def(py::init<int>()).def("preprocess", &Cpu::preprocess);
  module.def("to_bgr", &to_bgr);
  module.def("placement", &placement);
  module.def("rows_read", &rows_read);
  module.def("region_loss_workspace", &region_loss_workspace);
  module.def("aligned_loss_workspace", &aligned_loss_workspace);
  module.def("outline", &outline);
  bind_augment(module);
  bind_layouts(module);
  bind_network(module);
  bind_paint(module);
#ifdef YOLORT_CUDA_VERSION
  Cuda<true>::bind(module);
  module.attr("CUDA_VERSION") = YOLORT_CUDA_VERSION;
  module.attr("CUDA_ARCHITECTURES") = YOLORT_CUDA_ARCHITECTURES;
#else
  module.attr("CUDA_VERSION") = "";
  module.attr("CUDA_ARCHITECTURES") = "";
#endif
}

}  // namespace yolort::python
