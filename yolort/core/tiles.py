"""Small objects in large frames: detecting on overlapping tiles, and merging what the tiles found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.joining import joined_keypoints, joined_masks, joined_rotated
from yolort.core.rotated import probiou, upright_around
from yolort.core.settings import Settings
from yolort.core.spec import Spec

# The least share of a tile's side that the next tile covers too. Some tile sees any object of up to this size uncut.
OVERLAP = 0.25
LARGE_SHRINK = 8  # a frame that is shrunk more than this loses its small objects
_SAME_OBJECT = 0.5  # the IoU above which two tiles' boxes show one object, in the area that both tiles cover
_SAME_ROTATED = 0.25  # probiou: half of a box has 0.52 with the whole, and a box that it touches 0.12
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


def detect_tiled(
    detect: Callable[[Sequence[Frame], Settings], list[Detections]], frame: Frame, spec: Spec, settings: Settings
) -> Detections:
    """Run `detect` on the whole frame and on each tile, and give one box an object, in the frame's pixels."""
    windows = tile_windows(frame.size, spec)
    results = detect([frame, *map(frame.view, windows)], settings)
    if not windows:
        return results[0]
    merger = _Merger(results, [(0, 0, *frame.size), *windows], settings)
    objects: list[_Object] = []
    for row in np.argsort(-merger.confidence, kind="stable").tolist():
        if merger.free[row] and (taken := merger.take(row)):
            objects.append(taken)
        if len(objects) > settings.max_det:
            break
    truncated = len(objects) > settings.max_det or any(found.truncated for found in results)
    return replace(merger.result(objects[: settings.max_det]), spec=spec, truncated=truncated)


class _Object(NamedTuple):
    xyxy: np.ndarray
    parts: list[int]  # the rows that show it, from the most confident
    whole: int | None  # the first of those that no tile's edge cuts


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
        self._placed = [
            found.placed_in(windows[0][2:], left, top)
            for found, (left, top, _, _) in zip(results, windows, strict=True)
        ]
        # Rotated boxes come unclipped.
        self._xyxy = _intersection(np.concatenate([found.xyxy for found in self._placed]), self._window)
        self._xywhr = _stacked([found.xywhr for found in self._placed])
        self._whole = np.zeros_like(self._xyxy)  # for each row of an uncut result, that result's box

    def take(self, row: int) -> _Object | None:
        """The object that `row` shows, or None if it is only a fragment.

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
        cut_parts = self._cut_sides(self._xyxy[parts], self._window[parts], self._margin[parts])
        if in_whole_box and cut_parts.all():
            return None
        cut_sides = self._cut_sides(box, _around(self._window[parts]), self._margin[row])
        if cut_sides > 1:  # several more tiles see this object, and none of them found it
            return None
        if not cut_sides:
            self._whole[parts] = box
        rivals = rivals[self._pass[rivals] != self._pass[row]]
        overlap = (
            _iou(box, self._xyxy[rivals]) if self._xywhr is None else probiou(self._xywhr[row], self._xywhr[rivals])
        )
        self.free[rivals] &= ~(overlap > self._settings.iou)  # NMS between the passes
        return _Object(box, parts, next((part for part, cut in zip(parts, cut_parts, strict=True) if not cut), None))

    def result(self, objects: Sequence[_Object]) -> Detections:
        """An object has the mask, keypoints or rotated box of a pass that saw it whole, or else of all its parts."""
        rows = [one.parts[0] for one in objects]
        sources = [one.parts if one.whole is None else [one.whole] for one in objects]
        xyxy = np.array([one.xyxy for one in objects], np.float32).reshape(-1, 4)
        keypoints = _stacked([found.keypoints for found in self._placed])
        masks = [found.cropped_masks for found in self._placed if found.cropped_masks is not None]
        xywhr = None if self._xywhr is None else joined_rotated(self._xywhr, sources)
        return Detections(
            xyxy if xywhr is None else upright_around(xywhr),
            self.confidence[rows],
            self.class_id[rows],
            np.concatenate([found.class_name for found in self._placed])[rows],
            frame_size=self._placed[0].frame_size,
            keypoints=None if keypoints is None else joined_keypoints(keypoints, sources),
            xywhr=xywhr,
            cropped_masks=joined_masks(masks, sources, xyxy) if masks else None,
        )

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
        if self._xywhr is not None:  # slanted neighbours have much the same upright box
            candidates = candidates[probiou(self._xywhr[parts[0]], self._xywhr[candidates]) > _SAME_ROTATED]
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


def _stacked(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    return None if arrays[0] is None else np.concatenate([array for array in arrays if array is not None])


def _around(boxes: np.ndarray) -> np.ndarray:
    return (boxes * _OUTWARDS).max(axis=0) * _OUTWARDS


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(a * _OUTWARDS, b * _OUTWARDS) * _OUTWARDS


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = _area(_intersection(a, b))
    return np.minimum(shared / np.maximum(_area(a) + _area(b) - shared, 1e-9), 1)
