"""ONNX in standard operators only: the raw heads, or with decode and NMS after them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import atomic, compact_json
from yolort.core.heads import Head
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.graph.writer import GraphWriter
from yolort.models.model import Model
from yolort.models.to_onnx import to_onnx


def _decode(write: GraphWriter, name: str, head: Head, shape: tuple[int, int, int], spec: Spec) -> tuple[str, str]:
    """Corners in input pixels, [batch, boxes, 4], and scores, [batch, boxes, classes]."""
    if not head.layout.has_loss:
        raise YolortError(f"a {head.kind!r} head has no decode in standard operators. Leave out --nms.")
    _, rows, columns = shape
    anchors, entries = len(head.anchors), head.entries(spec.classes)
    values = write.Transpose(write.Reshape(name, [0, anchors, entries, rows * columns]), perm=[0, 1, 3, 2])
    xy, wh, objectness, classes = (
        write.Slice(values, [start], [end], [3]) for start, end in ((0, 2), (2, 4), (4, 5), (5, entries))
    )
    if head.new_coords:
        wh = write.Mul(write.Mul(wh, wh), 4.0)
    else:
        xy, wh, objectness = write.Sigmoid(xy), write.Exp(wh), write.Sigmoid(objectness)
        classes = write.Softmax(classes, axis=3) if head.layout.softmax else write.Sigmoid(classes)
    cell_size = np.array(spec.size) / (columns, rows)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).reshape(-1, 2) - (head.scale_xy - 1) / 2
    centre = write.Mul(write.Add(write.Mul(xy, float(head.scale_xy)), cells), cell_size)
    half = write.Mul(wh, np.array(head.anchors)[:, None] * (cell_size if head.layout.anchors == "cells" else 1) / 2)
    corners = write.Concat(write.Sub(centre, half), write.Add(centre, half), axis=3)
    return write.Reshape(corners, [0, -1, 4]), write.Reshape(write.Mul(classes, objectness), [0, -1, spec.classes])


def write_decode(write: GraphWriter, heads: Sequence[str], model: Model) -> tuple[str, str]:
    """Every head's boxes and scores, side by side. `heads` name float32 values."""
    described = zip(heads, model.spec.heads, model.head_shapes(), strict=True)
    boxes, scores = zip(*(_decode(write, *head, model.spec) for head in described), strict=True)
    return write.Concat(*boxes, axis=1), write.Concat(*scores, axis=1)


def _append_nms(graph: onnx.GraphProto, model: Model, settings: Settings) -> None:
    write = GraphWriter(graph, "d")
    boxes, scores = write_decode(write, [output.name for output in graph.output], model)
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
    """With `nms`, the outputs are boxes (input pixels, unclipped), scores, classes, and each one's image."""
    exported = to_onnx(model)
    if nms:
        if model.spec.tree:
            raise YolortError(f"{path}: a class tree has no decode in standard operators. Leave out --nms.")
        if model.spec.diou_beta:
            log.warning("The model asks for DIoU, but ONNX has only plain IoU: expect the boxes of diou_beta=0.")
        _append_nms(exported.graph, model, nms)
    helper.set_model_props(exported, {"yolort": compact_json(model.spec.to_json())})
    with atomic(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())
    return [path]
