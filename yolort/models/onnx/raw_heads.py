"""Files that end at their heads and describe them: yolort's own exports, and hank-ai's Darknet with -noboxes."""

import json
import re
from pathlib import Path

from yolort.common.errors import YolortError
from yolort.core.heads import Head
from yolort.core.spec import Spec
from yolort.graph.nodes import producer, shape_of
from yolort.graph.writer import head_name
from yolort.models.darknet.cfg import read_cfg
from yolort.models.darknet.heads import head_sections, read_head
from yolort.models.names import beside
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.head_extraction import HeadExtraction, whole
from yolort.models.onnx.nodes import producers
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter

_DARKNET_HEAD = re.compile(r"classes=(\d{1,6}) mask=(\d+(?:,\d+)*) anchors=([\d.]+(?:,[\d.]+)*)")
_SCALE_XY = re.compile(r"scale_x_y=(\d+(?:\.\d+)?)")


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


def darknet_export(interpreter: ReferenceInterpreter, canonical: Canonical, path: Path) -> HeadExtraction | None:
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
        stated = _SCALE_XY.search(in_file[name].doc_string)
        heads.append(Head("yolo", anchors, float(stated[1])) if stated else _from_cfg(path, anchors))
        classes = int(match[1])
    return _extraction(canonical, interpreter.outputs, heads, classes)


def _from_cfg(path: Path, anchors: tuple[tuple[float, float], ...]) -> Head:
    cfg = beside(path, ".cfg")
    heads = map(read_head, head_sections(read_cfg(cfg))) if cfg else ()
    if head := next((head for head in heads if head.kind == "yolo" and head.anchors == anchors), None):
        return head
    raise YolortError(
        "does not record scale_x_y, which its boxes' centres depend on. Put the .cfg that it was exported from, with "
        f"the same anchors, beside it as {path.with_suffix('.cfg').name}, or export it without -noboxes."
    )
