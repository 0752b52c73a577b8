// The kernels' enums, structures and limits, so that Python restates none of them.
#pragma once

#include "tensor.h"
#include "yolort/decode.h"
#include "yolort/preprocess.h"
#include "yolort/region_loss.h"

namespace yolort::python {

inline void bind_layouts(py::module_& module) {
  py::enum_<HeadKind>(module, "HeadKind", py::module_local())
      .value("YOLO", HeadKind::kYolo)
      .value("YOLO_NEW_COORDS", HeadKind::kYoloNewCoords)
      .value("REGION", HeadKind::kRegion)
      .value("REGION_LOGISTIC", HeadKind::kRegionLogistic)
      .value("BOXES", HeadKind::kBoxes)
      .value("YOLOV5", HeadKind::kYoloV5)
      .value("YOLOX", HeadKind::kYoloX)
      .value("DISTANCES", HeadKind::kDistances);
  py::enum_<Activation>(module, "Activation", py::module_local())
      .value("LINEAR", Activation::kLinear)
      .value("LEAKY", Activation::kLeaky)
      .value("LOGISTIC", Activation::kLogistic)
      .value("RELU6", Activation::kRelu6)
      .value("SWISH", Activation::kSwish)
      .value("MISH", Activation::kMish);

  // Each is a NumPy type whose fields are all float32.
  PYBIND11_NUMPY_DTYPE(Settings, conf, iou, max_det, multi_label, agnostic, diou_beta, tree_conf, tree_subset);
  PYBIND11_NUMPY_DTYPE(Geometry, scale_x, scale_y, offset_x, offset_y, width, height);
  PYBIND11_NUMPY_DTYPE(LossParams, box_weight, object_weight, noobject_weight, class_weight, prior_weight, xy_bce, ciou,
                       size_weighting, object_bce, focal, rescore_own, rescore_best, class_squared, label_smoothing,
                       ignore_iou, ignore_within_head, move_collisions, anchor_iou, neighbours, label_negatives);
  module.attr("SETTINGS") = py::dtype::of<Settings>();
  module.attr("GEOMETRY") = py::dtype::of<Geometry>();
  module.attr("LOSS_PARAMS") = py::dtype::of<LossParams>();

  module.attr("FRAME_BYTES") = sizeof(Frame);
  module.attr("RECORD_WORDS") = kWords<Record>;
  module.attr("SETTINGS_WORDS") = kWords<Settings>;
  module.attr("GEOMETRY_WORDS") = kWords<Geometry>;
  module.attr("INTERLEAVED_CHANNELS") = kInterleavedChannels;
  module.attr("MAX_HEADS") = kMaxHeads;
  module.attr("MAX_ANCHORS") = kMaxAnchors;
  module.attr("MAX_BINS") = kMaxBins;
}

}  // namespace yolort::python
