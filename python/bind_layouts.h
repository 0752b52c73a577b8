// The kernels' enums, structures and limits, so that Python restates none of them.
#pragma once

#include "tensor.h"
#include "yolort/aligned_loss.h"
#include "yolort/decode.h"
#include "yolort/masks.h"
#include "yolort/preprocess.h"
#include "yolort/region_loss.h"
#include "yolort/window_layer.h"

namespace yolort::python {

// A dict for each row of the table, as yolort.core.heads.Layout takes it.
inline py::dict head_layout_table() {
  constexpr const char* kCodings[] = {"exponential", "squared", "free", "distances", "corners"};
  py::dict table;
  for (const auto& [name, layout] : head_layouts()) {
    py::dict row;
    row["code"] = table.size();
    row["coding"] = kCodings[static_cast<int>(layout.coding)];
    row["anchors"] = !layout.has_anchors ? "none" : layout.anchors_in_cells ? "cells" : "pixels";
    row["activated"] = layout.activated;
    row["softmax"] = layout.softmax;
    row["has_objectness"] = layout.has_objectness;
    row["has_region_loss"] = layout.has_region_loss;
    row["has_aligned_loss"] = has_aligned_loss(layout);
    table[name] = row;
  }
  return table;
}

inline void bind_layouts(py::module_& module) {
  module.attr("HEAD_LAYOUTS") = head_layout_table();

  // Each is a NumPy type whose fields are all float32.
  PYBIND11_NUMPY_DTYPE(Settings, conf, iou, max_det, multi_label, agnostic, diou_beta, tree_conf, tree_subset);
  PYBIND11_NUMPY_DTYPE(Geometry, scale_x, scale_y, offset_x, offset_y, width, height);
  PYBIND11_NUMPY_DTYPE(LossParams, box_weight, object_weight, noobject_weight, class_weight, prior_weight, xy_bce, ciou,
                       size_weighting, object_bce, focal, rescore_own, rescore_best, class_squared, label_smoothing,
                       ignore_iou, ignore_within_head, move_collisions, anchor_iou, neighbours, label_negatives);
  PYBIND11_NUMPY_DTYPE(AlignedLossParams, box_weight, class_weight, distance_weight, candidates, one_to_one);
  module.attr("ALIGNED_LOSS_PARAMS") = py::dtype::of<AlignedLossParams>();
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
  module.attr("MAX_EPILOGUE_OUTPUTS") = kMaxEpilogueOutputs;
  module.attr("PACK") = kPack;
  module.attr("WEIGHT_BLOCK") = kWeightBlock;
  module.attr("MAX_LAYER_ELEMENTS") = kMaxLayerElements;
  module.attr("MAX_LAYER_DEPTH") = kMaxLayerDepth;
  module.attr("ENGINE_MASK_BYTES") = kEngineMaskBytes;
  module.attr("MAX_BINS") = kMaxBins;
}

}  // namespace yolort::python
