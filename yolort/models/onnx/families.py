"""Each family's preprocessing and thresholds, and telling which family a file is of. No file records them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.preprocessing import Preprocessing, Resize
from yolort.core.spec import Postprocessing
from yolort.graph.nodes import shape_of
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.head_extraction import HeadExtraction
from yolort.models.onnx.input_check import IMAGENET, FirstLayer, with_input
from yolort.models.onnx.metadata import Metadata
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter


class Family(NamedTuple):
    resize: Resize
    preprocessing: Preprocessing
    postprocessing: Postprocessing
    pads_to_stride: bool = False  # its own predictor pads a frame only to a multiple of the stride


_LETTERBOX = Preprocessing(fill=114, rounding="nearest", one_ratio=True, eight_bit=True)
_EXACT_SIDES = replace(_LETTERBOX, one_ratio=False)  # ultralytics 8.4 maps boxes back by each side's own ratio
_CORNER = Preprocessing(fill=114, placement="corner", one_ratio=True, eight_bit=True)
_IMAGENET = with_input(_CORNER, f"rgb,{IMAGENET}")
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
# The spread of a YOLOX's first layer on its own input is near 1. Its two inputs differ by a factor of 58, so at most
# one of them fits. A file that takes 0 to 1 has four times its own spread on ImageNet's input.
_YOLOX_SPREADS = {"yolox": (0.2, 10.0), "yolox-legacy": (0.2, 3.0)}


def check_family(name: str | None) -> None:
    if name is not None and name not in FAMILIES:
        raise YolortError(f"the family {name!r} is not known. Use one of {', '.join(FAMILIES)}.")


def first_convolution(canonical: Canonical) -> ir.Node:
    return next(node for node in canonical.graph if node.op_type == "Conv")


def recognise(
    first_layer: FirstLayer, metadata: Metadata, extraction: HeadExtraction | None, input_is_stated: bool
) -> tuple[str, str]:
    """The family's name, and the evidence. `extraction` is None where the heads are none of yolort's."""
    kind = extraction.heads[0].kind if extraction else None
    if kind == "yolox" and input_is_stated:
        return "yolox", "its heads are YOLOX's"
    if kind == "yolox":
        for name, (least, most) in _YOLOX_SPREADS.items():
            if least < first_layer.spread(FAMILIES[name].preprocessing) < most:
                return name, "its heads are YOLOX's, and on sample images this input suits its first layer"
        raise YolortError(
            "has YOLOX's heads, but on sample images neither of YOLOX's inputs suits its first layer. State the colour "
            "order and range that it was trained with, as in --input rgb,0-1. Or pass --family yolox (BGR, 0 to 255) "
            "or --family yolox-legacy (RGB, ImageNet's mean and deviation)."
        )
    if metadata.is_ultralytics:
        return "ultralytics", "its metadata says so"
    if "Darknet" in metadata.producer or set(first_layer.interpreter.outputs) == {"boxes", "confs"}:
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
    raise YolortError(
        "gives boxes, but does not show how its input is resized and scaled. "
        f"Pass --family, one of {', '.join(FAMILIES)}, and --input if its input is not that family's."
    )


def own_preprocessing(
    interpreter: ReferenceInterpreter, canonical: Canonical, size: tuple[int, int], family: Family
) -> Preprocessing:
    """The family's, less what the file does itself, as YOLOv6's --with-preprocess does."""
    value = first_convolution(canonical).inputs[0]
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
