"""Small objects in large frames: detecting on overlapping tiles, and merging what the tiles found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.settings import Settings
from yolort.core.spec import Spec

# A tile has the size of the network's input, except that an input under 512 pixels gets tiles a quarter larger. Such
# networks are trained on shrunken images, and find as much in the larger tiles, of which there are fewer.
_SMALL_INPUT, _SMALL_INPUT_SCALE = 512, 1.25
OVERLAP = 0.16  # the least share of a tile's side that the next tile covers too
LARGE_SHRINK = 8  # a frame that is shrunk more than this loses its small objects
_SAME_OBJECT = 0.5  # the IoU above which two tiles' boxes show one object, in the area that both tiles cover
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)  # the direction in which each side of a box grows


def shrinks_a_lot(frame_size: tuple[int, int], spec: Spec) -> bool:
    """Whether a frame of this width and height is shrunk so much for the network that tiles are worth suggesting."""
    return any(side > LARGE_SHRINK * fitted for side, fitted in zip(frame_size, spec.size, strict=True))


def tile_windows(frame_size: tuple[int, int], spec: Spec) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each tile. A frame that fits in one tile has none."""
    scale = _SMALL_INPUT_SCALE if max(spec.size) < _SMALL_INPUT else 1
    columns, rows = (_spans(length, round(side * scale)) for length, side in zip(frame_size, spec.size, strict=True))
    windows = [(left, top, right, bottom) for top, bottom in rows for left, right in columns]
    return windows if len(windows) > 1 else []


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
    rows, boxes = [], []
    for row in np.argsort(-merger.confidence, kind="stable"):
        if merger.free[row]:
            rows.append(row)
            boxes.append(merger.take(row))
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
        self._pass = np.repeat(np.arange(len(results)), [len(found) for found in results])
        self._window = np.array(windows, np.float32)[self._pass]
        self._xyxy = np.concatenate([found.xyxy for found in results]) + self._window[:, [0, 1, 0, 1]]

    def take(self, row: int) -> np.ndarray:
        """The whole box of the object that `row` shows. Other passes' boxes of that object are no longer free.

        Two passes' boxes are compared only in the area that both passes cover, so that a cut does not lower their IoU.
        """
        parts, box, seen = [row], self._xyxy[row], self._window[row]
        self.free[row] = False
        rivals = self.free & (self._pass != self._pass[row])
        if not self._settings.agnostic:
            rivals &= self.class_id == self.class_id[row]
        candidates = np.flatnonzero(rivals)
        while len(touching := candidates[_area(_intersection(box, self._xyxy[candidates])) > 0]):
            shared = _intersection(seen, self._window[touching])
            iou = _iou(_intersection(box, shared), _intersection(self._xyxy[touching], shared))
            if iou.max() <= _SAME_OBJECT:
                break
            parts.append(part := touching[iou.argmax()])
            box, seen = self._joined(parts), _union(seen, self._window[part])
            candidates = candidates[self._pass[candidates] != self._pass[part]]  # a pass shows an object only once
        self.free[parts] = False
        self.free[rivals] &= _iou(box, self._xyxy[rivals]) <= self._settings.iou  # NMS between the passes
        return box

    def _joined(self, parts: list[int]) -> np.ndarray:
        """Each side's mean, weighted by confidence. A side is cut, and left out, if another part passes that edge."""
        xyxy = self._xyxy[parts].astype(np.float64)
        is_cut = (xyxy * _OUTWARDS).max(0) > self._window[parts] * _OUTWARDS
        return np.average(xyxy, axis=0, weights=self.confidence[parts, None] * ~is_cut).astype(np.float32)


def _union(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(a * _OUTWARDS, b * _OUTWARDS) * _OUTWARDS


def _intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(a * _OUTWARDS, b * _OUTWARDS) * _OUTWARDS


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = _area(_intersection(a, b))
    return np.minimum(shared / np.maximum(_area(a) + _area(b) - shared, 1e-9), 1)
