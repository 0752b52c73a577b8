// The ops that the CPU and CUDA share, bound once for both. `Kernels` says where memory lives and calls the op.
#pragma once

#include <cstring>

#include "arguments.h"
#include "yolort/nms.h"
#include "yolort/region_loss.h"

namespace yolort::python {

using Objects = std::vector<py::object>;

template <class Kernels>
struct Ops {
  static constexpr bool kOnDevice = Kernels::kOnDevice;

  static Tensor in(py::handle object, const char* name) { return {object, name, kOnDevice}; }
  static Tensor out(py::handle object, const char* name) { return {object, name, kOnDevice, Access::kWrite}; }

  static Thresholds thresholds_from(const Heads& heads, py::handle settings, py::handle class_conf) {
    return {in(settings, "settings").template as<Settings>("float32", {heads.batch, kWords<Settings>}),
            in(class_conf, "class_conf").template as<float>("float32", {heads.batch, heads.classes})};
  }

  static Candidates candidates_from(const Heads& heads, py::handle best, py::handle records) {
    return {out(best, "best").template as<float>("float32", {heads.batch, heads.boxes}),
            out(records, "records").template as<Record>("int32", {heads.batch, heads.boxes, kWords<Record>})};
  }

  static void decode(const Kernels& kernels, const Objects& tensors, py::object spec, py::object tree,
                     py::object settings, py::object class_conf, py::object best, py::object records) {
    const Heads heads = heads_from(tensors, spec, tree, kOnDevice);
    const Thresholds thresholds = thresholds_from(heads, settings, class_conf);
    const Candidates candidates = candidates_from(heads, best, records);
    py::gil_scoped_release unlocked;
    kernels.decode(heads, thresholds, candidates);
  }

  static void nms(const Kernels& kernels, const Objects& tensors, py::object spec, py::object tree, py::object settings,
                  py::object class_conf, py::object best, py::object records, py::object geometry, py::object boxes,
                  py::object scores, py::object classes, py::object counts, py::object indices) {
    const Heads heads = heads_from(tensors, spec, tree, kOnDevice);
    const Thresholds thresholds = thresholds_from(heads, settings, class_conf);
    const Candidates candidates = candidates_from(heads, best, records);
    const auto* rows = in(geometry, "geometry").template as<Geometry>("float32", {heads.batch, kWords<Geometry>});
    const Tensor corners = out(boxes, "boxes");
    Detections detections{};
    detections.boxes = corners.as<Box>("float32", {heads.batch, -1, 4});
    detections.capacity = corners.shape[1];
    detections.scores = out(scores, "scores").template as<float>("float32", {heads.batch, detections.capacity});
    detections.classes = out(classes, "classes").template as<int32_t>("int32", {heads.batch, detections.capacity});
    detections.counts = out(counts, "counts").template as<int32_t>("int32", {heads.batch});
    detections.indices = out(indices, "indices").template as<int32_t>("int32", {heads.batch, detections.capacity});
    py::gil_scoped_release unlocked;
    kernels.nms(heads, thresholds, candidates, rows, detections);
  }

  static void region_loss(const Kernels& kernels, const Objects& tensors, py::object spec, py::object tree,
                          const std::vector<float>& params, py::object truths, py::object scale, py::object workspace,
                          py::object terms, py::object counts, const Objects& gradients) {
    const Heads heads = heads_from(tensors, spec, tree, kOnDevice);
    require(has_loss(heads), "the loss needs [yolo] or [region] heads");
    for (const py::object& head : tensors) require(!py::isinstance<py::dict>(head), "the loss needs joined heads");
    LossProblem problem{};
    require(params.size() == kWords<LossParams>, "the loss has the wrong number of parameters");
    std::memcpy(&problem.params, params.data(), sizeof(LossParams));
    const Tensor table = in(truths, "truths");
    problem.truths = table.as<Truth>("float32", {heads.batch, -1, kWords<Truth>});
    table.expect(table.shape[1] <= kMaxTruths, "must number at most 2^24 an image");
    problem.truth_count = table.shape[1];
    if (!scale.is_none()) problem.scale = in(scale, "scale").template as<float>("float32", {heads.batch});
    const int64_t words = region_loss_workspace(heads.batch, heads.boxes, problem.truth_count) / 4;
    problem.workspace = out(workspace, "workspace").template as<int32_t>("int32", {words});
    problem.terms = out(terms, "terms").template as<LossTerms>("float32", {heads.batch, kWords<LossTerms>});
    problem.counts = out(counts, "counts").template as<TruthCounts>("int32", {heads.batch, kWords<TruthCounts>});
    require(gradients.empty() || gradients.size() == tensors.size(), "there must be a gradient for each head, or none");
    for (size_t h = 0; h < gradients.size(); ++h) {
      const Tensor gradient = out(gradients[h], "each gradient");
      gradient.expect(gradient.shape == in(tensors[h], "each head").shape, "must have the shape of its head");
      gradient.expect(
          gradient.dtype == "float32" && (gradient.is_dense({0, 1, 2, 3}) || gradient.is_dense({0, 2, 3, 1})),
          "must be float32, and contiguous or channels-last");
      problem.gradient[h] = head_tensor(gradient, heads.batch);
    }
    py::gil_scoped_release unlocked;
    kernels.region_loss(heads, problem);
  }

  static py::class_<Kernels> bind(py::module_& module, const char* name) {
    return py::class_<Kernels>(module, name, py::module_local())
        .def("decode", &decode)
        .def("nms", &nms)
        .def("region_loss", &region_loss);
  }
};

}  // namespace yolort::python
