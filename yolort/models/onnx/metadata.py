"""What a file says of itself. An edited file keeps stale metadata, so the graph has the last word."""

import ast
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import TensorProto

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.spec import Size, parse_size
from yolort.models.onnx.file import OTHER_FLOATS

_USUAL_SIZE = 640, 640
_NOT_DETECTORS = {
    "classify": "is a classifier, which gives no boxes",
    "semantic": "is a semantic segmentation model, which gives no boxes",
    "depth": "is a depth model, which gives no boxes",
}


class Metadata:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.text = {entry.key: entry.value for entry in model.metadata_props}
        self.producer = model.producer_name

    def literal(self, key: str) -> Any:
        """ultralytics writes Python literals. None where the key is missing or holds something else."""
        try:
            return ast.literal_eval(self.text.get(key, "")[: limits.TEXT_BYTES])
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.literal("names")
        if isinstance(names, dict):
            by_number = {str(key): name for key, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        return tuple(map(str, names)) if isinstance(names, list | tuple) and names and None not in names else None

    @property
    def is_ultralytics(self) -> bool:
        """The ultralytics package. YOLOv5's repository writes a stride and no task, and other projects the reverse."""
        return {"task", "stride"} <= self.text.keys() or self.text.get("author") == "Ultralytics"

    @property
    def keypoint_columns(self) -> int:
        match self.literal("kpt_shape"):
            case [int(points), int(sides)]:
                return points * sides
        return 0


def refuse_other_tasks(model: onnx.ModelProto, metadata: Metadata) -> None:
    if cause := _NOT_DETECTORS.get(metadata.text.get("task", "")):
        raise YolortError(f"{cause}. Use a detection model.")
    if "rfdetr_inference" in metadata.text or any(node.op_type == "GridSample" for node in model.graph.node):
        raise YolortError("is a DETR (RT-DETR, D-FINE or RF-DETR), which yolort does not run. Use a YOLO model.")


@dataclass(frozen=True)
class Input:
    name: str
    batch: int
    channels: int
    size: tuple[int, int]  # at which the file runs as it is
    is_dynamic: bool


def read_input(model: onnx.ModelProto, metadata: Metadata, size: Size | None) -> Input:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs)
        raise YolortError(f"has {len(inputs)} inputs ({names}). Export it with the image as its only input.")
    tensor = inputs[0].type.tensor_type
    sides = [max(side.dim_value, 0) for side in tensor.shape.dim]
    if len(sides) != 4 or tensor.elem_type not in (TensorProto.FLOAT, *OTHER_FLOATS):
        given = onnx.helper.printable_type(inputs[0].type)
        raise YolortError(f"its input is {given}. Export it to take floats, as [batch, 3, height, width].")
    batch, channels, height, width = sides
    if channels not in (0, 1, 3):
        raise YolortError(
            f"its input, {sides}, has {channels} channels, and a frame has 3, or 1 in grey. "
            "Export it to take [batch, 3, height, width]."
        )
    limits.check(batch, limits.BATCH, "its batch size", "Export it with a batch of 1.")
    match metadata.literal("imgsz") if size is None else parse_size(size)[::-1]:
        case [int(free_height), int(free_width)]:
            pass
        case _:
            free_width, free_height = _USUAL_SIZE
            if not (width and height):
                log.warning(
                    "This file takes any size and records none, so %dx%d is used. Or pass --size.", *_USUAL_SIZE
                )
    own_size = parse_size((width or free_width, height or free_height))
    return Input(inputs[0].name, batch or 1, channels or 3, own_size, not (width and height))
