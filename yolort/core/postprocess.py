"""Decode, NMS, gather and masks, wired once: for the CPU's engine, the GPU's, and the ops on torch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.core.detections import Detections
from yolort.core.heads import Extra
from yolort.core.masks import CroppedMasks, packed_shapes, windows_of
from yolort.core.settings import Settings
from yolort.core.spec import Spec


class Memory(Protocol):
    """Where the kernels' buffers live. They are NumPy arrays or torch tensors."""

    def allocate(self, shape: Sequence[int], dtype: str) -> Any: ...
    def upload(self, array: np.ndarray) -> Any: ...
    def download(self, buffer: Any) -> np.ndarray: ...


class HostMemory:
    def allocate(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        return np.empty(shape, dtype)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, buffer: np.ndarray) -> np.ndarray:
        return buffer


class Thresholds(NamedTuple):
    """A row for each image. The names are a TensorRT engine's too."""

    settings: Any
    class_conf: Any

    @classmethod
    def of(cls, settings: Settings, spec: Spec, batch: int, memory: Memory) -> "Thresholds":
        return cls(*(memory.upload(np.tile(row, (batch, 1))) for row in settings.packed(spec)))


class MaskSource(NamedTuple):
    prototypes: Any  # [batch, prototypes, rows, columns]
    geometry: Any
    input_size: tuple[int, int]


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
    # Each of these is None for a model that has none.
    keypoints: Any = None  # [batch, max_det, points, 3]
    xywhr: Any = None  # [batch, max_det, 5]
    coefficients: Any = None  # [batch, max_det, prototypes], from which `yolort.ops.masks` makes masks
    mask_source: MaskSource | None = None  # and what else it needs
    gathered: Any = None  # whichever of those three there is, as [batch, max_det, values]

    @classmethod
    def of(cls, tensors: Mapping[str, Any]) -> "Boxes":
        """From the tensors of `result_layout`."""
        boxes = cls(tensors["boxes"], tensors["scores"], tensors["classes"], tensors["counts"][:, 0])
        boxes.indices = tensors.get("indices")
        for name in tensors.keys() & {"keypoints", "xywhr", "coefficients"}:
            rows = boxes.gathered = tensors[name]
            setattr(boxes, name, rows.reshape(*rows.shape[:2], rows.shape[2] // 3, 3) if name == "keypoints" else rows)
        return boxes

    @classmethod
    def allocate(cls, batch: int, max_det: int, extra: Extra | None, memory: Memory) -> "Boxes":
        layout = result_layout(max_det, extra).items()
        return cls.of({name: memory.allocate((batch, *shape), dtype) for name, (dtype, shape) in layout})

    def detections(
        self, image: int, spec: Spec, frame_size: tuple[int, int], masks: CroppedMasks | None = None
    ) -> Detections:
        """One image's, copied out of NumPy arrays."""
        count = int(self.counts[image])
        xyxy, confidence, class_id = (column[image, :count].copy() for column in self[:3])
        keypoints, xywhr = (None if one is None else one[image, :count].copy() for one in (self.keypoints, self.xywhr))
        return Detections(
            xyxy,
            confidence,
            class_id,
            spec=spec,
            frame_size=frame_size,
            keypoints=keypoints,
            xywhr=xywhr,
            cropped_masks=masks,
        )

    def host_detections(self, kernels: Any, spec: Spec, frame_size: tuple[int, int]) -> Detections:
        """Those of a batch of one on the CPU, with any masks."""
        xyxy = self.xyxy[0, : self.counts[0]]
        masks = self.cropped_masks(kernels, HostMemory(), 0, xyxy) if self.mask_source else None
        return self.detections(0, spec, frame_size, masks)

    def packed_masks(self, kernels: Any, memory: Memory, image: int, windows: np.ndarray) -> Any:
        """One image's masks, as csrc/include/yolort/masks.h lays them out. `windows` are those of its boxes."""
        assert self.mask_source
        prototypes, geometry, input_size = self.mask_source
        size = int(packed_shapes(windows).prod(1).sum())
        limits.check(size, 2**31 - 2, "the number of bytes in a frame's masks", "Raise conf, or lower max_det.")
        bits = memory.allocate((1, size), "uint8")
        offsets = memory.allocate((1, len(windows) + 1), "int32")
        one = slice(image, image + 1)
        rows = one, slice(len(windows))
        kernels.masks(
            prototypes[one],
            input_size,
            self.coefficients[rows],
            self.xyxy[rows],
            self.counts[one],
            geometry[one],
            bits,
            offsets,
        )
        return bits[0]

    def cropped_masks(self, kernels: Any, memory: Memory, image: int, xyxy: np.ndarray) -> CroppedMasks:
        """`xyxy` is a copy on the host of that image's boxes, without the padding."""
        windows = windows_of(xyxy)
        return CroppedMasks.from_packed(windows, memory.download(self.packed_masks(kernels, memory, image, windows)))


def result_layout(
    max_det: int, extra: Extra | None = None, with_indices: bool = True
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The outputs of NMS and gather by their names in a TensorRT engine, each with its type and one image's shape."""
    rows = (max_det,)
    layout: dict[str, tuple[str, tuple[int, ...]]] = {
        "boxes": ("float32", (max_det, 4)),
        "scores": ("float32", rows),
        "classes": ("int32", rows),
        "counts": ("int32", (1,)),
    }
    if with_indices:
        layout["indices"] = "int32", rows
    if extra:
        name, width = extra.gathered
        layout[name] = "float32", (max_det, width)
    return layout


def mask_layout(max_det: int) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Likewise the outputs of the masks plugin."""
    return {"masks": ("int32", (_C.ENGINE_MASK_BYTES // 4,)), "mask_offsets": ("int32", (max_det + 1,))}


def control_widths(spec: Spec) -> dict[str, int]:
    """The float32 values of one image in each tensor that steers decode and NMS."""
    return {"settings": _C.SETTINGS_WORDS, "class_conf": spec.classes, "geometry": _C.GEOMETRY_WORDS}


class Postprocess:
    """The candidates of a batch: decode writes them, and NMS reads them with the same heads and thresholds.

    Its methods take all of the network's outputs: the heads, and then any prototypes.
    """

    def __init__(self, spec: Spec, head_shapes: Sequence[Sequence[int]], batch: int, memory: Memory) -> None:
        self._fields, self._tree = spec.head_fields(), spec.tree and memory.upload(spec.tree.table)
        self._spec = spec
        boxes = self._fields.box_count(head_shapes)
        self.best = memory.allocate((batch, boxes), "float32")  # each box's highest passing score, or 0
        self.records = memory.allocate((batch, boxes, _C.RECORD_WORDS), "int32")

    def decode(self, kernels: Any, outputs: Sequence[Any], thresholds: Thresholds) -> None:
        heads = outputs[: len(self._spec.heads)]
        kernels.decode(heads, self._fields, self._tree, *thresholds, self.best, self.records)

    def nms(self, kernels: Any, outputs: Sequence[Any], thresholds: Thresholds, geometry: Any, results: Boxes) -> None:
        """Also gathers any extra branch, for the boxes that are kept."""
        heads = outputs[: len(self._spec.heads)]
        columns = *results, results.indices
        kernels.nms(heads, self._fields, self._tree, *thresholds, self.best, self.records, geometry, *columns)
        if self._spec.extra:
            kernels.gather(heads, self._fields, results.indices, geometry, results.gathered)
        if self._spec.has_masks:
            results.mask_source = MaskSource(outputs[-1], geometry, self._spec.size)

    def run(self, kernels: Any, heads: Sequence[Any], thresholds: Thresholds, geometry: Any, results: Boxes) -> None:
        self.decode(kernels, heads, thresholds)
        self.nms(kernels, heads, thresholds, geometry, results)


def decoded_boxes(best: np.ndarray, records: np.ndarray) -> np.ndarray:
    """One image's candidates as [boxes, 4] corners in input pixels; NaN where a box did not pass."""
    return np.where(best[:, None] > 0, records[:, :4].view(np.float32), np.nan)
