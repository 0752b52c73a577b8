"""Small objects in large frames: detecting on overlapping tiles, and merging what the tiles found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.settings import Settings
from yolort.core.spec import Spec

# The least share of a tile's side that the next tile covers too. Some tile sees any object of up to this size uncut.
OVERLAP = 0.25
LARGE_SHRINK = 8  # a frame that is shrunk more than this loses its small objects
_SAME_OBJECT = 0.5  # the IoU above which two tiles' boxes show one object, in the area that both tiles cover
_EDGE = 0.02  # a box that ends within this share of a tile's side from the tile's edge is cut by that edge
_INSIDE = 0.5  # the share of a part's area that must lie in a whole box for the part to belong to it
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)  # the direction in which each side of a box grows


def shrinks_a_lot(frame_size: tuple[int, int], spec: Spec) -> bool:
    """Whether a frame of this width and height is shrunk so much for the network that tiles are worth suggesting."""
    return any(side > LARGE_SHRINK * fitted for side, fitted in zip(frame_size, spec.size, strict=True))


def tile_windows(frame_size: tuple[int, int], spec: Spec) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each tile. A frame that fits in one tile has none.

    The first tiles have the size of the network's input, since shrinking would lose the smallest objects. Each further
    level has tiles of twice the size, which show uncut the objects that are too large for the level before.
    """
    width, height = spec.size
    windows: list[tuple[int, int, int, int]] = []
    while True:
        columns = _spans(frame_size[0], width)
        rows = _spans(frame_size[1], height)
        if len(columns) == len(rows) == 1:
            return windows
        windows += [(left, top, right, bottom) for top, bottom in rows for left, right in columns]
        width *= 2
        height *= 2


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """Evenly spaced tiles along one axis. Each starts at an even pixel, where a YUV frame's chroma sample starts."""
    if length <= side + 1:
        return [(0, length)]
    count = math.ceil((length - side) / (side * (1 - OVERLAP))) + 1
    starts = [int(start) // 2 * 2 for start in np.linspace(0, length - side, count)]
    return [(start, start + side) for start in starts[:-1]] + [(starts[-1], length)]


def tile_view(frame: Frame, window: tuple[int, int, int, int]) -> Frame:
    """A part of a frame that shares its memory. The window's left and top must be even."""
    left, top, right, bottom = window
    pixels, *chroma = frame.arrays
    halved = (plane[top // 2 : (bottom + 1) // 2, left // 2 : (right + 1) // 2] for plane in chroma)
    return replace(frame, arrays=(pixels[top:bottom, left:right], *halved))


def detect_tiled(
    detect: Callable[[Sequence[Frame], Settings], list[Detections]], frame: Frame, spec: Spec, settings: Settings
) -> Detections:
    """Run `detect` on the whole frame and on each tile, and give one box an object, in the frame's pixels."""
    windows = tile_windows(frame.size, spec)
    results = detect([frame, *(tile_view(frame, window) for window in windows)], settings)
    if not windows:
        return results[0]
    merger = _Merger(results, [(0, 0, *frame.size), *windows], settings)
    rows: list[int] = []
    boxes = []
    for row in np.argsort(-merger.confidence, kind="stable").tolist():
        box = merger.take(row) if merger.free[row] else None
        if box is not None:
            rows.append(row)
            boxes.append(box)
        if len(rows) > settings.max_det:
            break
    truncated = len(rows) > settings.max_det or any(found.truncated for found in results)
    kept = np.array(rows[: settings.max_det], int)
    xyxy = np.array(boxes[: settings.max_det], np.float32).reshape(-1, 4)
    return Detections(xyxy, merger.confidence[kept], merger.class_id[kept], spec=spec, truncated=truncated)


class _Merger:
    """The boxes of all passes, in the frame's pixels. A pass is one run of the detector, on one of `windows`."""

    def __init__(
        self, results: Sequence[Detections], windows: Sequence[tuple[int, int, int, int]], settings: Settings
    ) -> None:
        self.confidence = np.concatenate([found.confidence for found in results])
        self.class_id = np.concatenate([found.class_id for found in results])
        self.free = np.ones(len(self.confidence), bool)  # not yet part of a result
        self._settings = settings
        counts = [len(found) for found in results]
        self._rows_of_pass = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        self._pass = np.repeat(np.arange(len(results)), counts)
        self._windows = np.array(windows, np.float32)
        self._window = self._windows[self._pass]
        self._margin = _EDGE * np.tile(self._window[:, 2:] - self._window[:, :2], 2)
        self._xyxy = np.concatenate([found.xyxy for found in results]) + self._window[:, [0, 1, 0, 1]]
        self._whole = np.zeros_like(self._xyxy)  # for each row of an uncut result, that result's box

    def take(self, row: int) -> np.ndarray | None:
        """The box of the object that `row` shows, or None if it is only a fragment.

        Rows are taken by falling confidence. Other passes' boxes of the same object are no longer free.
        """
        parts = [row]
        box = self._xyxy[row]
        rivals = self._rivals(row, box)
        while (part := self._next_part(parts, box, rivals)) is not None:
            parts.append(part)
            box = self._joined(parts)
            rivals = self._rivals(row, box)
        self.free[parts] = False
        in_whole_box = (_area(_intersection(box, self._whole[rivals])) > _INSIDE * _area(box)).any()
        if in_whole_box and self._cut_sides(self._xyxy[parts], self._window[parts], self._margin[parts]).all():
            return None
        cut_sides = self._cut_sides(box, _around(self._window[parts]), self._margin[row])
        if cut_sides > 1:  # several more tiles see this object, and none of them found it
            return None
        if not cut_sides:
            self._whole[parts] = box
        rivals = rivals[self._pass[rivals] != self._pass[row]]
        self.free[rivals] &= _iou(box, self._xyxy[rivals]) <= self._settings.iou  # NMS between the passes
        return box

    def _cut_sides(self, xyxy: np.ndarray, window: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """How many sides of each box reach an edge of its window. The frame's own edges do not count."""
        gap = (window - xyxy) * _OUTWARDS
        return ((window != self._windows[0]) & (gap <= margin)).sum(axis=-1)

    def _rivals(self, row: int, box: np.ndarray) -> np.ndarray:
        """The rows of `row`'s class near `box`. Only passes that see it are searched, which keeps merging linear."""
        sees_box = _area(_intersection(box, self._windows)) > 0
        sees_box[0] = True  # the whole frame, even for a box with no area
        rows = np.concatenate([self._rows_of_pass[index] for index in np.flatnonzero(sees_box)])
        return rows if self._settings.agnostic else rows[self.class_id[rows] == self.class_id[row]]

    def _next_part(self, parts: list[int], box: np.ndarray, rivals: np.ndarray) -> int | None:
        """The free row that best shows the same object as `parts`, whose box is `box`. A pass shows an object once.

        Boxes are compared only in the area that both sides have seen, so that a cut does not lower their IoU.
        """
        is_new_pass = (self._pass[rivals, None] != self._pass[parts]).all(axis=1)
        candidates = rivals[self.free[rivals] & is_new_pass]
        if not len(candidates):
            return None
        shared = _intersection(_around(self._window[parts]), self._window[candidates])
        iou = _iou(_intersection(box, shared), _intersection(self._xyxy[candidates], shared))
        return int(candidates[iou.argmax()]) if iou.max() > _SAME_OBJECT else None

    def _joined(self, parts: list[int]) -> np.ndarray:
        """Each side's mean, weighted by confidence. A side is cut, and left out, if another part passes that edge."""
        xyxy = self._xyxy[parts].astype(np.float64)
        is_cut = (xyxy * _OUTWARDS).max(0) > self._window[parts] * _OUTWARDS
        return np.average(xyxy, axis=0, weights=self.confidence[parts, None] * ~is_cut).astype(np.float32)


def _around(boxes: np.ndarray) -> np.ndarray:
    return (boxes * _OUTWARDS).max(axis=0) * _OUTWARDS


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(a * _OUTWARDS, b * _OUTWARDS) * _OUTWARDS


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = _area(_intersection(a, b))
    return np.minimum(shared / np.maximum(_area(a) + _area(b) - shared, 1e-9), 1)
