"""ONNX in standard operators only: the raw heads, decoded boxes, or with NMS after those."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import atomic, compact_json
from yolort.core.settings import Settings
from yolort.export import ultralytics_layout
from yolort.export.decoding import write_decode
from yolort.graph.writer import GraphWriter
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule
from yolort.models.to_onnx import to_onnx


def _append_nms(graph: onnx.GraphProto, model: Model, settings: Settings) -> None:
    write = GraphWriter(graph, "d")
    boxes, scores = write_decode(write, [output.name for output in graph.output], model.spec, model.head_shapes())
    scores = write.Transpose(scores, perm=[0, 2, 1])
    thresholds = [float(settings.iou)], np.array([settings.conf], float)
    kept = write.NonMaxSuppression(boxes, scores, [settings.max_det], *thresholds)  # rows of image, class and box

    def column(rows: str, index: Any) -> str:
        return write.Gather(rows, index, axis=1)

    # By falling score; then each image's first max_det, where a running count of its rows says which those are.
    confidence = write.GatherND(scores, kept)
    graph.node.append(helper.make_node("TopK", [confidence, write.Shape(confidence)], ["sorted", "order"]))
    kept = write.Gather(kept, "order", axis=0)
    images = write.Range(0, write.Squeeze(write.Shape(boxes, end=1)), 1)
    belongs = write.Cast(write.Equal(column(kept, [0]), images), to=TensorProto.INT64)
    rank = write.ReduceSum(write.Mul(write.CumSum(belongs, 0), belongs), [1], keepdims=0)
    kept = write.Compress(kept, write.LessOrEqual(rank, settings.max_det), axis=0)

    write.node("GatherND", boxes, column(kept, [0, 2]), output="boxes")
    write.node("GatherND", scores, kept, output="scores")
    write.node("Gather", kept, 1, axis=1, output="classes")
    write.node("Gather", kept, 0, axis=1, output="image")
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("boxes", TensorProto.FLOAT, ["detections", 4]))
    for name, kind in ("scores", TensorProto.FLOAT), ("classes", TensorProto.INT64), ("image", TensorProto.INT64):
        graph.output.append(helper.make_tensor_value_info(name, kind, ["detections"]))


def export_onnx(model: Model, path: Path, nms: Settings | None = None) -> list[Path]:
    """With `nms`, the outputs are boxes (input pixels, unclipped), scores, classes, and each one's image.

    Without it they are the raw heads, or for a model that came from an ONNX file, as ultralytics has them.
    """
    is_imported = isinstance(model.network, NetworkModule)
    model = ultralytics_layout.with_plain_input(model) if is_imported else model
    exported = to_onnx(model)
    properties = {"yolort": compact_json(model.spec.to_json())}
    if nms:
        if model.spec.tree:
            raise YolortError(f"{path}: a class tree has no decode in standard operators. Leave out --nms.")
        if model.spec.diou_beta:
            log.warning("The model asks for DIoU, but ONNX has only plain IoU: expect the boxes of diou_beta=0.")
        _append_nms(exported.graph, model, nms)
    elif is_imported and model.architecture:
        ultralytics_layout.append_output(exported.graph, model.spec, model.head_shapes())
        ultralytics_layout.fix_batch(exported.graph)
        properties |= ultralytics_layout.metadata(model.spec, model.architecture["stride"])
    helper.set_model_props(exported, properties)
    with atomic(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())
    return [path]
