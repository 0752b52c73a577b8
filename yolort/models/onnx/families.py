"""Each family's preprocessing and thresholds, and telling which family a file is of. No file records them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx import NodeProto

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.preprocessing import Preprocessing, Resize
from yolort.core.spec import Postprocessing
from yolort.graph.nodes import shape_of
from yolort.images import builtin_images
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.head_extraction import HeadExtraction
from yolort.models.onnx.metadata import Metadata
from yolort.models.onnx.nodes import attributes, is_nms
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter


class Family(NamedTuple):
    resize: Resize
    preprocessing: Preprocessing
    postprocessing: Postprocessing
    pads_to_stride: bool = False  # its own predictor pads a frame only to a multiple of the stride


_LETTERBOX = Preprocessing(fill=114, rounding="nearest", one_ratio=True, eight_bit=True)
_EXACT_SIDES = replace(_LETTERBOX, one_ratio=False)  # ultralytics 8.4 maps boxes back by each side's own ratio
_CORNER = Preprocessing(fill=114, placement="corner", one_ratio=True, eight_bit=True)
_IMAGENET = replace(_CORNER, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
FAMILIES = {
    "ultralytics": Family("letterbox", _EXACT_SIDES, Postprocessing(0.25, 0.7, multi_label=False), True),
    "yolov5": Family("letterbox", _LETTERBOX, Postprocessing(0.25, 0.45, multi_label=False), True),
    "yolov6": Family("letterbox", _LETTERBOX, Postprocessing(0.4, 0.45, multi_label=False), True),
    "yolov7": Family("letterbox", _LETTERBOX, Postprocessing(0.25, 0.45, multi_label=False), True),
    "yolov9": Family("letterbox", _LETTERBOX, Postprocessing(0.25, 0.45, multi_label=False), True),
    "yolox": Family("letterbox", replace(_CORNER, color="bgr", white=255), Postprocessing(multi_label=False)),
    "yolox-legacy": Family("letterbox", _IMAGENET, Postprocessing(multi_label=False)),
    "darknet": Family("stretch", Preprocessing(eight_bit=True), Postprocessing()),
}
_CHOICES = f"Pass --family, one of {', '.join(FAMILIES)}."
# Batch norm leaves the first convolution's outputs with a standard deviation near 1, on the input that it was trained
# on. YOLOX's two inputs differ by a factor of 58, so at most one of them gives a value in this range.
_TRAINED_SPREAD = 0.2, 10.0
_STARVED_SPREAD = 0.015  # below this, a network was given 0 to 1 and wants 0 to 255


def check_family(name: str | None) -> None:
    if name is not None and name not in FAMILIES:
        raise YolortError(f"the family {name!r} is not known. Use one of {', '.join(FAMILIES)}.")


def _first_convolution(canonical: Canonical) -> ir.Node:
    return next(node for node in canonical.graph if node.op_type == "Conv")


def _spread(interpreter: ReferenceInterpreter, canonical: Canonical, size: tuple[int, int], family: Family) -> float:
    """How much a typical channel of the first convolution varies over the built-in images."""
    first = str(_first_convolution(canonical).outputs[0].name)
    outputs = []
    for path in builtin_images():
        image, _ = reference.preprocess(as_frame(path), size, "stretch", family.preprocessing)
        outputs.append(interpreter.run([first], interpreter.batched(image))[first][0])
    spreads = np.std(outputs, (0, 2, 3))
    return float(np.median(spreads[spreads >= 1e-3 * spreads.max()]))  # trained networks have dead channels


def recognise(
    interpreter: ReferenceInterpreter,
    canonical: Canonical,
    metadata: Metadata,
    extraction: HeadExtraction | None,
    size: tuple[int, int],
) -> tuple[str, str]:
    """The family's name, and the evidence. `extraction` is None where the file decodes its own boxes."""
    kind = extraction.heads[0].kind if extraction else None
    if kind == "yolox":
        spreads = {name: _spread(interpreter, canonical, size, FAMILIES[name]) for name in ("yolox", "yolox-legacy")}
        fitting = [name for name, spread in spreads.items() if _TRAINED_SPREAD[0] < spread < _TRAINED_SPREAD[1]]
        if len(fitting) != 1:
            raise YolortError(
                "is a YOLOX, and trying images does not show which input it wants. Pass --family yolox (BGR, 0 to "
                "255), or --family yolox-legacy (RGB, ImageNet's mean and deviation; code from before August 2021)."
            )
        return fitting[0], "its heads are YOLOX's, and on sample images only this input suits its first layer"
    if metadata.is_ultralytics:
        return "ultralytics", "its metadata says so"
    if "Darknet" in metadata.producer or set(interpreter.outputs) == {"boxes", "confs"}:
        return "darknet", "it is an export of a Darknet network"
    if kind == "yolov5" and "stride" in metadata.text:
        return "yolov5", "its heads and its metadata are YOLOv5's"
    if kind == "yolov5":
        return "yolov7", "its heads are those of YOLOv7 and early YOLOv5, which take the same input"
    if extraction and extraction.table_format and kind == "distances":
        if extraction.table_format.objectness:
            return "yolov6", "its heads are anchor-free, and its objectness is always 1"
        if "stride" in metadata.text:
            return "yolov9", "its heads are anchor-free, and its metadata is that of YOLOv9's own repository"
        return "ultralytics", "its heads are those of YOLOv8 and later"
    raise YolortError(f"gives boxes, but does not show how its input is resized and scaled. {_CHOICES}")


def own_preprocessing(
    interpreter: ReferenceInterpreter, canonical: Canonical, size: tuple[int, int], family: Family
) -> Preprocessing:
    """The family's, less what the file does itself, as YOLOv6's --with-preprocess does."""
    value = _first_convolution(canonical).inputs[0]
    if interpreter.channels == 1:
        return replace(family.preprocessing, color="rgb")  # the order in which the colours are mixed
    if family.preprocessing.white != 1 or not value or value.is_graph_input() or shape_of(value)[1:2] != (3,):
        return family.preprocessing
    source = str(value.name)
    levels = np.array([51, 102, 204], np.float32)
    image = np.broadcast_to(levels[:, None, None], (3, size[1], size[0]))
    seen = np.median(interpreter.run([source], interpreter.batched(image))[source][0], (1, 2))
    for white in 1, 255:
        if white != 1 and np.allclose(seen * white, levels, 0.01):
            log.info("The file scales its own input, so it is given RGB from 0 to 255.")
            return replace(family.preprocessing, white=white)
        if np.allclose(seen * white, levels[::-1], 0.01):
            log.info("The file swaps its own input's channels, so it is given BGR from 0 to %d.", white)
            return replace(family.preprocessing, white=white, color="bgr")
    return family.preprocessing


def check_input_range(
    interpreter: ReferenceInterpreter, canonical: Canonical, size: tuple[int, int], family: Family
) -> None:
    """Other projects use the same heads with another input."""
    if _spread(interpreter, canonical, size, family) < _STARVED_SPREAD:
        raise YolortError(f"its first layer hardly responds to the input that its heads suggest. {_CHOICES}")


def own_postprocessing(
    interpreter: ReferenceInterpreter, metadata: Metadata, extraction: HeadExtraction | None, usual: Postprocessing
) -> Postprocessing:
    """The family's, unless the file has an NMS with thresholds of its own, or needs none."""
    if nms := next(filter(is_nms, interpreter.selecting), None):
        own = replace(usual, **_thresholds(interpreter, nms))
        log.info("The file's own NMS is replaced by yolort's, per class, with conf %g and iou %g.", own.conf, own.iou)
        return own
    takes_best = any(node.op_type == "TopK" for node in interpreter.selecting)
    has_corners = bool(extraction and extraction.table_format and extraction.table_format.corners)
    stated = metadata.literal("end2end")
    if (takes_best and stated is not False) or (has_corners and stated is True):
        log.info("The model is end-to-end: it gives one box an object, so there is no NMS.")
        return replace(usual, multi_label=True, nms=False)
    return usual


def _thresholds(interpreter: ReferenceInterpreter, nms: NodeProto) -> dict[str, Any]:
    a = attributes(nms)
    iou, conf = (interpreter.constants.get(name) for name in [*nms.input, "", "", ""][3:5])
    if conf is None or not conf.any():  # ultralytics drops low scores before the NMS
        tests = [node for node in interpreter.dense if node.op_type == "Greater"]
        conf = interpreter.constants.get(tests[-1].input[1]) if tests else conf
    found = {
        "conf": a.get("score_threshold", a.get("scoreThreshold", conf)),
        "iou": a.get("iou_threshold", a.get("iouThreshold", iou)),
    }
    numbers = {name: np.ravel(value) for name, value in found.items() if value is not None}
    return {name: round(float(one[0]), 6) for name, one in numbers.items() if len(one) == 1 and 0 <= one[0] <= 1}
