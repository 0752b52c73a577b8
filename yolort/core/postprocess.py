"""Decode and NMS, wired once: for the CPU's engine, the GPU's, and the ops on torch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from yolort import _C
from yolort.core.detections import Detections
from yolort.core.settings import Settings
from yolort.core.spec import Spec


class Memory(Protocol):
    """Where the kernels' buffers live. They are NumPy arrays or torch tensors."""

    def allocate(self, shape: Sequence[int], dtype: str) -> Any: ...
    def upload(self, array: np.ndarray) -> Any: ...


class HostMemory:
    def allocate(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        return np.empty(shape, dtype)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array


class Thresholds(NamedTuple):
    """A row for each image. The names are a TensorRT engine's too."""

    settings: Any
    class_conf: Any

    @classmethod
    def of(cls, settings: Settings, spec: Spec, batch: int, memory: Memory) -> "Thresholds":
        return cls(*(memory.upload(np.tile(row, (batch, 1))) for row in settings.packed(spec)))


class _Columns(NamedTuple):
    xyxy: Any  # [batch, max_det, 4] in source pixels
    confidence: Any  # [batch, max_det]
    class_id: Any  # [batch, max_det] int32
    counts: Any  # [batch] int32


class Boxes(_Columns):
    """What NMS writes on a device: detections by falling confidence, padded to a fixed number of rows.

    Rows past an image's count are zero, with class and index -1. It unpacks as `xyxy, confidence, class_id, counts`.
    """

    # [batch, max_det] int32: the number of the candidate box that each row was kept from. None from a TensorRT engine
    # of plan format 1 or 2.
    indices: Any = None

    @classmethod
    def of(cls, tensors: Mapping[str, Any]) -> "Boxes":
        """From the tensors of `result_layout`."""
        boxes = cls(tensors["boxes"], tensors["scores"], tensors["classes"], tensors["counts"][:, 0])
        boxes.indices = tensors.get("indices")
        return boxes

    @classmethod
    def allocate(cls, batch: int, max_det: int, memory: Memory) -> "Boxes":
        layout = result_layout(max_det).items()
        return cls.of({name: memory.allocate((batch, *shape), dtype) for name, (dtype, shape) in layout})

    def detections(self, image: int, spec: Spec) -> Detections:
        """One image's, copied out of NumPy arrays."""
        count = int(self.counts[image])
        xyxy, confidence, class_id = (column[image, :count].copy() for column in self[:3])
        return Detections(xyxy, confidence, class_id, spec=spec)


def result_layout(max_det: int, with_indices: bool = True) -> dict[str, tuple[str, tuple[int, ...]]]:
    """NMS's outputs by their names in a TensorRT engine: the type of each, and its shape for one image."""
    rows = (max_det,)
    layout: dict[str, tuple[str, tuple[int, ...]]] = {
        "boxes": ("float32", (max_det, 4)),
        "scores": ("float32", rows),
        "classes": ("int32", rows),
        "counts": ("int32", (1,)),
    }
    return layout | {"indices": ("int32", rows)} if with_indices else layout


def control_widths(spec: Spec) -> dict[str, int]:
    """The float32 values of one image in each tensor that steers decode and NMS."""
    return {"settings": _C.SETTINGS_WORDS, "class_conf": spec.classes, "geometry": _C.GEOMETRY_WORDS}


class Postprocess:
    """The candidates of a batch: decode writes them, and NMS reads them with the same heads and thresholds."""

    def __init__(self, spec: Spec, head_shapes: Sequence[Sequence[int]], batch: int, memory: Memory) -> None:
        self._fields, self._tree = spec.head_fields(), spec.tree and memory.upload(spec.tree.table)
        boxes = self._fields.box_count(head_shapes)
        self.best = memory.allocate((batch, boxes), "float32")  # each box's highest passing score, or 0
        self.records = memory.allocate((batch, boxes, _C.RECORD_WORDS), "int32")

    def decode(self, kernels: Any, heads: Sequence[Any], thresholds: Thresholds) -> None:
        kernels.decode(heads, self._fields, self._tree, *thresholds, self.best, self.records)

    def nms(self, kernels: Any, heads: Sequence[Any], thresholds: Thresholds, geometry: Any, results: Boxes) -> None:
        outputs = *results, results.indices
        kernels.nms(heads, self._fields, self._tree, *thresholds, self.best, self.records, geometry, *outputs)

    def run(self, kernels: Any, heads: Sequence[Any], thresholds: Thresholds, geometry: Any, results: Boxes) -> None:
        self.decode(kernels, heads, thresholds)
        self.nms(kernels, heads, thresholds, geometry, results)


def decoded_boxes(best: np.ndarray, records: np.ndarray) -> np.ndarray:
    """One image's candidates as [boxes, 4] corners in input pixels; NaN where a box did not pass."""
    return np.where(best[:, None] > 0, records[:, :4].view(np.float32), np.nan)
