"""The plugins in TensorRT: loading them, and their layers as ONNX nodes."""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolort.backends.tensorrt.libraries import FULL, library
from yolort.backends.tensorrt.plugin_library import LIBRARY
from yolort.common.errors import YolortError
from yolort.core.postprocess import Thresholds, control_widths, mask_layout, result_layout
from yolort.core.spec import Spec
from yolort.graph.writer import batched, head_name

_DOMAIN = "yolort"


@functools.cache
def load_plugins() -> None:
    trt, logger = library(FULL)
    registry = trt.get_plugin_registry()
    if registry.get_creator("YolortMasks", "1", "") is None and not registry.load_library(str(LIBRARY)):
        raise YolortError(f"{LIBRARY}: TensorRT could not load it ({logger.explain()}). See `yolort doctor`.")


def add_node(
    model: onnx.ModelProto, spec: Spec, kind: str, inputs: list[str], outputs: list[str], **extra: Any
) -> None:
    """One of the plugins. The heads come before `inputs`, and any class tree after them."""
    graph = model.graph
    if not any(opset.domain == _DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
        if spec.tree:
            graph.initializer.append(numpy_helper.from_array(spec.tree.table, "tree"))
    inputs = [*map(head_name, range(len(spec.heads))), *inputs, *(["tree"] if spec.tree else [])]
    fields: dict[str, Any] = spec.head_fields()._asdict() | {"has_tree": int(bool(spec.tree))} | extra
    graph.node.append(helper.make_node(kind, inputs, outputs, kind, domain=_DOMAIN, **fields))


def append_postprocessing(model: onnx.ModelProto, spec: Spec, max_det: int) -> None:
    """Decode, NMS, and any gather and masks after the heads, which stay outputs too, for verification and the loss."""
    model.graph.input.extend(batched(name, [width], TensorProto.FLOAT) for name, width in control_widths(spec).items())
    add_node(model, spec, "YolortDecode", [*Thresholds._fields], ["best", "records"])
    inputs = [*Thresholds._fields, "best", "records", "geometry"]
    add_node(model, spec, "YolortNms", inputs, [*result_layout(max_det)], max_det=max_det, plugin_version="2")
    outputs = result_layout(max_det, spec.extra)
    if spec.extra:
        add_node(model, spec, "YolortGather", ["indices", "geometry"], [spec.extra.gathered[0]], max_det=max_det)
    if spec.has_masks:
        inputs = [head_name(len(spec.heads)), "coefficients", "boxes", "counts", "geometry"]
        add_node(model, spec, "YolortMasks", inputs, [*mask_layout(max_det)], max_det=max_det)
        outputs |= mask_layout(max_det)
    for name, (dtype, shape) in outputs.items():
        model.graph.output.append(batched(name, shape, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
