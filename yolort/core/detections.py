"""What a detector finds in one frame."""

import functools
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from yolort.common.console import printable
from yolort.common.errors import YolortError
from yolort.core.frame import Encoded, Frame, as_frame
from yolort.core.masks import CroppedMasks
from yolort.core.preprocessing import Color
from yolort.core.rotated import corners_of
from yolort.core.spec import Spec

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
NO_TRACK = -1
_SIDES = ("left", "top", "right", "bottom")
_ROTATED = ("centre_x", "centre_y", "width", "height", "angle")
_ARRAYS = "xyxy", "confidence", "class_id", "class_name", "tracker_id", "keypoints", "xywhr"
_ROWS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays, by falling confidence. Index it with a mask, a slice or a list to get some of them."""

    xyxy: np.ndarray  # [n, 4] float32: left, top, right, bottom in the frame's pixels
    confidence: np.ndarray  # [n] float32
    class_id: np.ndarray  # [n] int32
    class_name: np.ndarray = field(default=None)  # type: ignore[arg-type]  # [n] str; by default the spec's
    spec: Spec | None = None
    truncated: bool = False  # the cap on detections, `max_det`, cut this result
    tracker_id: np.ndarray | None = None  # [n] int64 where the stream tracks; -1 until an object has an id
    frame_size: tuple[int, int] | None = None  # width and height
    keypoints: np.ndarray | None = None  # [n, points, 3] float32: x, y, confidence
    xywhr: np.ndarray | None = None  # [n, 5] float32 rotated boxes: centre, size, and radians clockwise on screen
    cropped_masks: CroppedMasks | None = None

    if TYPE_CHECKING:  # the names may be given as a list

        def __init__(
            self,
            xyxy: np.ndarray,
            confidence: np.ndarray,
            class_id: np.ndarray,
            class_name: np.ndarray | Sequence[str] | None = None,
            spec: Spec | None = None,
            truncated: bool = False,
            tracker_id: np.ndarray | None = None,
            frame_size: tuple[int, int] | None = None,
            keypoints: np.ndarray | None = None,
            xywhr: np.ndarray | None = None,
            cropped_masks: CroppedMasks | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        names = self.class_name
        if names is None:
            names = self.spec.name_array[self.class_id] if self.spec else self.class_id
        object.__setattr__(self, "class_name", np.asarray(names, dtype=str))

    @functools.cached_property
    def masks(self) -> np.ndarray | None:
        """bool [n, height, width] in the frame's pixels, made on first use. `cropped_masks` take far less memory."""
        return None if self.cropped_masks is None else self.cropped_masks.full(self._size())

    @property
    def corners(self) -> np.ndarray | None:
        """[n, 4, 2]: the corners of rotated boxes, clockwise."""
        return None if self.xywhr is None else corners_of(self.xywhr)

    @property
    def xywh(self) -> np.ndarray:
        """[n, 4]: centre x and y, width and height."""
        low, high = self.xyxy[:, :2], self.xyxy[:, 2:]
        return np.hstack([(low + high) / 2, high - low])

    @property
    def xywhn(self) -> np.ndarray:
        """`xywh` in fractions of the frame, as YOLO's labels have it."""
        return self.xywh / np.array(self._size() * 2, np.float32)

    @property
    def xyxyn(self) -> np.ndarray:
        """`xyxy` in fractions of the frame."""
        return self.xyxy / np.array(self._size() * 2, np.float32)

    def _size(self) -> tuple[int, int]:
        if self.frame_size is None:
            raise YolortError("these detections do not know their frame's size. Make them with frame_size=.")
        return self.frame_size

    def placed_in(self, frame_size: tuple[int, int], left: int, top: int) -> "Detections":
        """The same objects in a larger frame, in which their own frame starts at `left` and `top`."""
        masks = self.cropped_masks
        return replace(
            self,
            frame_size=frame_size,
            xyxy=self.xyxy + np.array([left, top] * 2, np.float32),
            keypoints=None if self.keypoints is None else self.keypoints + np.array([left, top, 0], np.float32),
            xywhr=None if self.xywhr is None else self.xywhr + np.array([left, top, 0, 0, 0], np.float32),
            cropped_masks=None if masks is None else replace(masks, windows=masks.windows + [left, top] * 2),
        )

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, which: Any) -> "Detections":
        rows = self._rows(which)
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _ARRAYS}
        taken = {name: None if array is None else array[rows] for name, array in arrays.items()}
        masks = None if self.cropped_masks is None else self.cropped_masks.take(rows)
        return replace(self, cropped_masks=masks, **taken)  # type: ignore[arg-type]

    def _rows(self, which: Any) -> np.ndarray:
        """The row numbers that an index picks. NumPy would take a lone True or None for a new axis."""
        every = np.arange(len(self))
        if isinstance(which, slice):
            return every[which]
        if isinstance(which, tuple) and len(which) == 1:  # as np.where gives
            return self._rows(which[0])
        try:
            index = np.asarray(which)
        except ValueError:  # a ragged list
            index = np.asarray(None)
        if index.shape == (0,) and index.dtype != bool:
            return every[:0]
        if index.dtype == bool and index.ndim == 1:
            if len(index) != len(self):
                raise YolortError(f"the mask has {len(index)} values, for {len(self)} detections. Give one for each.")
            return every[index]
        if index.dtype.kind in "iu" and index.ndim <= 1 and not isinstance(which, tuple):
            return np.atleast_1d(every[index])
        raise YolortError(
            f"Detections cannot be indexed with {reprlib.repr(which)}. Use a mask, a slice, an integer or a list of "
            'integers, as in found[found.class_name == "chair"].'
        )

    def ancestors(self, index: int) -> list[str]:
        """The names above one detection's class, from its parent up. Empty for a model with no class tree."""
        if not self.spec or not self.spec.tree:
            return []
        return [self.spec.names[node] for node in self.spec.tree.ancestors(int(self.class_id[index]))]

    def _box_entries(self) -> list[dict[str, Any]]:
        columns = _rounded(self.xyxy, 3), _rounded(self.confidence, 6), self.class_id.tolist(), self.class_name.tolist()
        keys = "xyxy", "confidence", "class_id", "class_name"
        entries = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
        if self.tracker_id is not None:
            for entry, track in zip(entries, self.tracker_id.tolist(), strict=True):
                entry["tracker_id"] = None if track == NO_TRACK else track
        return entries

    def to_json(self) -> list[dict[str, Any]]:
        """A dict for each detection, as in the command's JSON lines."""
        entries = self._box_entries()
        for index, entry in enumerate(entries):
            if self.keypoints is not None:
                entry["keypoints"] = _rounded(self.keypoints[index], 3)
            if self.xywhr is not None:
                entry["xywhr"] = _rounded(self.xywhr[index], 5)
                entry["corners"] = _rounded(corners_of(self.xywhr[index]), 3)
            if self.cropped_masks is not None:
                entry["mask"] = self.cropped_masks.rle(index, self._size())
        return entries

    @staticmethod
    def record_keys(tracked: bool, spec: Spec | None = None) -> list[str]:
        """The keys of `to_records`, in order, for a model of this spec."""
        keys = ["class_name", "class_id", "confidence", *_SIDES, *(["tracker_id"] if tracked else [])]
        if not (spec and spec.extra):
            return keys
        extras = {"mask": ("mask_area", "polygon"), "angle": _ROTATED, "keypoints": _point_keys(spec.extra.points)}
        return [*keys, *extras[spec.extra.kind]]

    def _box_records(self) -> list[dict[str, Any]]:
        keys = self.record_keys(self.tracker_id is not None)
        entries = (entry | dict(zip(_SIDES, entry["xyxy"], strict=True)) for entry in self._box_entries())
        return [{key: entry[key] for key in keys} for entry in entries]

    def to_records(self) -> list[dict[str, Any]]:
        """A flat dict of plain values for each detection, as `pandas.DataFrame` and `csv.DictWriter` take them."""
        records = self._box_records()
        for index, record in enumerate(records):
            if self.keypoints is not None:
                points = self.keypoints[index]
                record.update(zip(_point_keys(len(points)), _rounded(points.ravel(), 3), strict=True))
            if self.xywhr is not None:
                record.update(zip(_ROTATED, _rounded(self.xywhr[index], 5), strict=True))
            if self.cropped_masks is not None:
                record["mask_area"] = int(np.count_nonzero(self.cropped_masks[index]))
                record["polygon"] = " ".join(map(str, self.cropped_masks.polygon(index).ravel().tolist()))
        return records

    @overload
    def draw(
        self, frame: Encoded, *, labels: bool = ..., color: Color | None = ..., bits: int | None = ...
    ) -> "Image": ...
    @overload
    def draw(
        self, frame: Frame, *, labels: bool = ..., color: Color | None = ..., bits: int | None = ...
    ) -> np.ndarray: ...
    @overload
    def draw(self, frame: T, *, labels: bool = ..., color: Color | None = ..., bits: int | None = ...) -> T: ...
    def draw(self, frame: Any, *, labels: bool = True, color: Color | None = None, bits: int | None = None) -> Any:
        """A copy of the frame with the boxes on it, and any masks and keypoints.

        Args:
            frame: any frame that a Detector takes. An array or a torch tensor comes back as one, with the same order
                of axes and colours. A path, bytes or a PIL image give a PIL image, and a decoder's `Frame` a BGR array.
            labels: write each box's class, confidence and tracker id.
            color: "rgb" or "bgr", where an array is not in its usual order.
            bits: the depth of a 16-bit frame that states none.
        """
        from yolort.core.frame_kinds import like
        from yolort.drawing.boxes import draw

        pixels = as_frame(frame, color, bits)
        return like(frame, pixels, draw(pixels.bgr(), self, labels=labels))

    @overload
    def crops(self, frame: Encoded, bits: int | None = ...) -> list["Image"]: ...
    @overload
    def crops(self, frame: Frame, bits: int | None = ...) -> list[np.ndarray]: ...
    @overload
    def crops(self, frame: T, bits: int | None = ...) -> list[T]: ...
    def crops(self, frame: Any, bits: int | None = None) -> list[Any]:
        """A copy of the pixels that each box touches, at least one. They are of the kind that `draw` returns.

        A rotated box is turned upright. What lies outside a mask is black.
        """
        from yolort.core.crops import cut_out
        from yolort.core.frame_kinds import like

        pixels = as_frame(frame, bits=bits)
        return [like(frame, pixels, crop) for crop in cut_out(pixels.bgr(), self.xyxy, self.xywhr, self.cropped_masks)]

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its trackers, zones and annotators.

        Rotated boxes are in `data["xyxyxyxy"]`, where supervision looks for them, and keypoints in `data["keypoints"]`.
        """
        try:
            import supervision
        except ImportError as error:
            raise YolortError("to_supervision needs supervision. Run: pip install supervision") from error
        data = {"class_name": self.class_name, "xyxyxyxy": self.corners, "keypoints": self.keypoints}
        return supervision.Detections(
            mask=None if self.cropped_masks is None else self.cropped_masks.full(self._size()),
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            data={name: array.copy() for name, array in data.items() if array is not None},
            tracker_id=None if self.tracker_id is None else self.tracker_id.copy(),
        )

    def _table(self) -> tuple[str, list[list[str]]]:
        """A caption, and the first rows as text under their headings."""
        caption = f"{len(self)} detection{'' if len(self) == 1 else 's'}"
        caption += f" with {self.spec.extra.title}" if self.spec and self.spec.extra else ""
        caption += ", cut by max_det" if self.truncated else ""
        caption += f" (the first {_ROWS_SHOWN} are shown)" if len(self) > _ROWS_SHOWN else ""
        formats = {"confidence": ".2f"} | dict.fromkeys(_SIDES, ".1f")
        rows = [
            ["" if value is None else printable(format(value, formats.get(key, ""))) for key, value in record.items()]
            for record in self[:_ROWS_SHOWN]._box_records()
        ]
        return caption, [self.record_keys(self.tracker_id is not None), *rows] if rows else []

    def __repr__(self) -> str:
        caption, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]) for name, *numbers in rows]
        return "\n".join([caption, *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        """A table for notebooks. Its classes keep MathJax from reading a name as a formula."""
        import html  # its table of entities is large, and only a notebook needs it

        caption, rows = self._table()
        lines = []
        for number, row in enumerate(rows):
            tag = "td" if number else "th"
            lines.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>")
        return f'<p>{caption}</p><table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'


def _rounded(values: np.ndarray, digits: int) -> Any:
    return values.astype(np.float64).round(digits).tolist()


def _point_keys(points: int) -> tuple[str, ...]:
    return tuple(f"keypoint_{point}_{part}" for point in range(points) for part in ("x", "y", "confidence"))
