"""Pixels to draw on, in BGR or in a decoder's own YUV."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from yolort import _C

Colour: TypeAlias = tuple[int, int, int]  # red, green, blue
_FULL = np.array(255, np.uint8)


class Canvas:
    """Draws in place, on a frame as `Frame.native` describes it. Whatever leaves the frame is cut off."""

    def __init__(self, native: tuple[str, tuple[Any, ...], tuple[float, float], bool]) -> None:
        self._native = native
        self.height, self.width = native[1][0].shape[:2]

    @classmethod
    def of_bgr(cls, bgr: np.ndarray) -> "Canvas":
        return cls(("bgr", (bgr,), (0.0, 0.0), True))

    def _samples(self, colour: Colour) -> Sequence[int]:
        layout, _, (red_weight, blue_weight), full_range = self._native
        if layout in ("bgr", "rgb"):
            return colour
        red, green, blue = (value / 255 for value in colour)
        luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
        black, luma_range, chroma_range = (0, 255, 254) if full_range else (16, 219, 224)
        chroma = (blue - luma) / (1 - blue_weight) / 2, (red - luma) / (1 - red_weight) / 2
        return [round(black + luma_range * luma), *(round(128 + chroma_range * value) for value in chroma)]

    def paint(self, colour: Colour, left: int, top: int, coverage: np.ndarray) -> None:
        """`coverage` is uint8 [height, width], with 255 for opaque."""
        _C.paint(self._native, self._samples(colour), left, top, coverage)

    def fill(self, colour: Colour, left: int, top: int, right: int, bottom: int) -> None:
        self.paint(colour, left, top, np.broadcast_to(_FULL, (max(bottom - top, 0), max(right - left, 0))))

    def stroke(self, colour: Colour, starts: np.ndarray, ends: np.ndarray, thickness: float) -> None:
        """Smooth lines between [n, 2] points. A line of no length is a disc."""
        _C.stroke(self._native, self._samples(colour), np.hstack([starts, ends]).tolist(), thickness)
