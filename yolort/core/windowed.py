"""Detecting in a part of each frame, in tiles, or both."""

import functools
import math
from collections.abc import Sequence

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.interfaces import Engine, FrameDetector
from yolort.core.settings import Settings
from yolort.core.tiles import detect_tiled


def window_in(frame: Frame, roi: Sequence[float]) -> tuple[int, int, int, int]:
    """The pixels that a region touches. In YUV it starts at an even pixel, where a chroma sample starts."""
    width, height = frame.size
    step = 1 if len(frame.arrays) == 1 else 2
    left, top = (max(math.floor(side), 0) // step * step for side in roi[:2])
    right = min(math.ceil(roi[2]), width)
    bottom = min(math.ceil(roi[3]), height)
    if right <= left or bottom <= top:
        raise YolortError(
            f"roi {tuple(roi)} lies outside the {width}x{height} frame. Give left, top, right, bottom in its pixels."
        )
    return left, top, right, bottom


class WindowedDetector:
    """Its results are in the whole frame's pixels."""

    def __init__(self, detector: FrameDetector, tile: bool, roi: Sequence[float] | None) -> None:
        self.info = detector.info
        self.threads = detector.threads
        self._detector = detector
        self._tile = tile
        self._roi = roi

    @property
    def engine(self) -> Engine:
        return self._detector.engine

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]:
        detect = functools.partial(self._detector.detect, stages=stages)
        windows = [window_in(frame, self._roi or (0, 0, *frame.size)) for frame in frames]
        views = list(map(Frame.view, frames, windows))
        if self._tile:
            results = [detect_tiled(detect, view, self.info.spec, settings) for view in views]
        else:
            results = detect(views, settings)
        placed = zip(results, frames, windows, strict=True)
        return [found.placed_in(frame.size, *window[:2]) for found, frame, window in placed]
