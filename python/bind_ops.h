// The ops that the CPU and CUDA share, bound once for both. `Kernels` says where memory lives and calls the op.
#pragma once

#include <cstring>

#include "arguments.h"
#include "yolort/aligned_loss.h"
#include "yolort/gather.h"
#include "yolort/masks.h"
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

  static void gather(const Kernels& kernels, const Objects& tensors, py::object spec, py::object indices,
                     py::object geometry, py::object rows) {
    const Heads heads = heads_from(tensors, spec, py::none(), kOnDevice);
    require(heads.extra.kind != ExtraKind::kNone, "the heads have no extra branch");
    const Tensor kept = in(indices, "indices");
    Gathering gathering{};
    gathering.indices = kept.as<int32_t>("int32", {heads.batch, -1});
    gathering.capacity = kept.shape[1];
    gathering.width = gathered_width(heads.extra);
    gathering.geometry = in(geometry, "geometry").template as<Geometry>("float32", {heads.batch, kWords<Geometry>});
    gathering.rows =
        out(rows, "rows").template as<float>("float32", {heads.batch, gathering.capacity, gathering.width});
    py::gil_scoped_release unlocked;
    kernels.gather(heads, gathering);
  }

  static void masks(const Kernels& kernels, py::object prototypes, std::pair<int32_t, int32_t> input_size,
                    py::object coefficients, py::object boxes, py::object counts, py::object geometry, py::object bits,
                    py::object offsets) {
    const Tensor tensor = in(prototypes, "prototypes"), corners = in(boxes, "boxes"), bytes = out(bits, "bits");
    MaskProblem problem{};
    problem.prototypes = head_tensor(tensor, -1);
    tensor.expect(tensor.shape[2] > 0 && tensor.shape[3] > 0 && tensor.shape[0] <= 65535,
                  "must have a grid, and at most 65,535 images");
    problem.dtype = tensor.float_type();
    const int64_t batch = problem.batch = tensor.shape[0];
    std::tie(problem.width, problem.height) = input_size;
    problem.boxes = corners.as<Box>("float32", {batch, -1, 4});
    const int64_t rows = problem.rows = corners.shape[1];
    problem.coefficients =
        in(coefficients, "coefficients").template as<float>("float32", {batch, rows, tensor.shape[1]});
    problem.counts = in(counts, "counts").template as<int32_t>("int32", {batch});
    problem.geometry = in(geometry, "geometry").template as<Geometry>("float32", {batch, kWords<Geometry>});
    problem.bits = bytes.as<uint8_t>("uint8", {batch, -1});
    problem.capacity = bytes.shape[1];
    problem.offsets = out(offsets, "offsets").template as<int32_t>("int32", {batch, rows + 1});
    py::gil_scoped_release unlocked;
    kernels.masks(problem);
  }

  template <class Params, auto kCheck, auto kWorkspace>
  static void loss(const Kernels& kernels, const Objects& tensors, py::object spec, py::object tree,
                   const std::vector<float>& params, py::object truths, py::object scale, py::object workspace,
                   py::object terms, py::object counts, const Objects& gradients) {
    const Heads heads = heads_from(tensors, spec, tree, kOnDevice);
    kCheck(heads);
    for (const py::object& head : tensors) require(!py::isinstance<py::dict>(head), "the loss needs joined heads");
    LossProblemOf<Params> problem{};
    require(params.size() == kWords<Params>, "the loss has the wrong number of parameters");
    std::memcpy(&problem.params, params.data(), sizeof(Params));
    const Tensor table = in(truths, "truths");
    problem.truths = table.as<Truth>("float32", {heads.batch, -1, kWords<Truth>});
    table.expect(table.shape[1] <= kMaxTruths, "must number at most 2^24 an image");
    problem.truth_count = table.shape[1];
    if (!scale.is_none()) problem.scale = in(scale, "scale").template as<float>("float32", {heads.batch});
    const int64_t words = kWorkspace(heads.batch, heads.boxes, problem.truth_count) / 4;
    problem.workspace = out(workspace, "workspace").template as<int32_t>("int32", {words});
    require(reinterpret_cast<uintptr_t>(problem.workspace) % 8 == 0, "workspace must be aligned");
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
    kernels.loss(heads, problem);
  }

  static py::class_<Kernels> bind(py::module_& module, const char* name) {
    return py::class_<Kernels>(module, name, py::module_local())
        .def("decode", &decode)
        .def("nms", &nms)
        .def("gather", &gather)
        .def("masks", &masks)
        .def("region_loss", &loss<LossParams, check_region_loss, region_loss_workspace>)
        .def("aligned_loss", &loss<AlignedLossParams, check_aligned_loss, aligned_loss_workspace>);
  }
};

}  // namespace yolort::python
