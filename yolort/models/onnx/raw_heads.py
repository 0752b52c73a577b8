"""Files that end at their heads and describe them: yolort's own exports, and hank-ai's Darknet with -noboxes."""

import json
import re

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.heads import Head
from yolort.core.spec import Spec
from yolort.graph.nodes import producer, shape_of
from yolort.graph.writer import head_name
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.head_extraction import HeadExtraction, whole
from yolort.models.onnx.nodes import producers
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter

_DARKNET_HEAD = re.compile(r"classes=(\d{1,6}) mask=(\d+(?:,\d+)*) anchors=([\d.]+(?:,[\d.]+)*)")
_DARKNET_SCALE_XY = 1.05  # what that exporter's own decode uses, whatever the cfg says


def _extraction(canonical: Canonical, names: list[str], heads: list[Head], classes: int) -> HeadExtraction:
    pieces = []
    for name, head in zip(names, heads, strict=True):
        shape = shape_of(canonical.values.get(name))
        if len(shape) != 4 or shape[1] != head.channels(classes):
            raise YolortError("describes heads that its network does not have, so it was edited. Export it again.")
        pieces.append([whole(name, shape[1])])
    return HeadExtraction(heads, pieces, classes)


def own_export(canonical: Canonical, description: str) -> tuple[Spec, HeadExtraction]:
    try:
        spec = Spec.from_json(json.loads(description))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise YolortError(f"its yolort metadata is damaged ({error}). Export it again.") from error
    return spec, _extraction(canonical, list(map(head_name, range(len(spec.heads)))), list(spec.heads), spec.classes)


def darknet_export(interpreter: ReferenceInterpreter, canonical: Canonical) -> HeadExtraction | None:
    """Each output's node has its [yolo] section in its doc string."""
    in_file = producers(interpreter.nodes)
    heads = []
    classes = 0
    for name in interpreter.outputs:
        if name not in in_file or not (match := _DARKNET_HEAD.search(in_file[name].doc_string)):
            return None
        if not producer(canonical.values.get(name), "Conv"):
            raise YolortError("does not say how its activated heads are decoded. Build from its .cfg and .weights.")
        try:
            sides = list(map(float, match[3].split(",")))
            anchors = tuple((sides[2 * index], sides[2 * index + 1]) for index in map(int, match[2].split(",")))
        except (ValueError, IndexError) as error:
            raise YolortError(f"the mask and anchors of {name} do not fit each other. Export it again.") from error
        heads.append(Head("yolo", anchors, _DARKNET_SCALE_XY))
        classes = int(match[1])
    log.warning(
        "This file does not record scale_x_y, so its exporter's %g is used. The .cfg and .weights say it exactly.",
        _DARKNET_SCALE_XY,
    )
    return _extraction(canonical, interpreter.outputs, heads, classes)
