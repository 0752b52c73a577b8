"""Large JPEG files, decoded at a half, a quarter or an eighth of their size where the network sees no more."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolort import _C
from yolort.core.frame import ENCODED_TYPES, Frame, as_frame
from yolort.core.preprocessing import Color, placement
from yolort.core.spec import Spec

_LEAST_PIXELS = 1_000_000  # of a reduced photo. Making fewer saves little time
_LEAST_OVERSAMPLING = 2  # its pixels along one of the network's. Each is an average, so fewer would blur the input


@dataclass(frozen=True, eq=False)
class ReducedPhoto(Frame):
    """Each pixel stands for `factor` by `factor` of the photo's own. Engines give results in those."""

    factor: int = 1
    content: bytes = field(default=b"", repr=False)  # the file, which may since have been moved


def read_for(spec: Spec | None, image: Any, color: Color | None = None, bits: int | None = None) -> Frame:
    """`as_frame`, for a network of this spec. With None, every pixel is needed."""
    if not (spec and isinstance(image, ENCODED_TYPES)) or color not in (None, "bgr", "rgb"):
        return as_frame(image, color, bits)
    from yolort.images import read_reduced

    rgb, factor, content = read_reduced(image, functools.partial(_largest_factor, spec), bits)
    return ReducedPhoto("rgb", (rgb,), factor=factor, content=content) if factor > 1 else Frame("rgb", (rgb,))


def _largest_factor(spec: Spec, size: tuple[int, int]) -> int:
    """It divides both sides, so that boxes map back exactly, whichever way the photo is turned."""
    width, height = size
    _, _, fitted_width, fitted_height = placement(size, spec.size, spec.resize, spec.preprocessing)
    for factor in 8, 4, 2:
        oversampling = min(width / fitted_width, height / fitted_height) / factor
        has_enough_pixels = width * height >= _LEAST_PIXELS * factor**2 and oversampling >= _LEAST_OVERSAMPLING
        if has_enough_pixels and width % factor == height % factor == 0:
            return factor
    return 1


def full_size(frame: Frame) -> tuple[int, int]:
    factor = frame.factor if isinstance(frame, ReducedPhoto) else 1
    return frame.size[0] * factor, frame.size[1] * factor


def map_to_full_size(frames: Sequence[Frame], geometry: np.ndarray) -> None:
    """Change the geometry that preprocess wrote for these frames, so that it leads back to each photo's own pixels."""
    for index, frame in enumerate(frames):
        for name in ("scale_x", "scale_y", "width", "height") if isinstance(frame, ReducedPhoto) else ():
            geometry.view(_C.GEOMETRY)[index][name] *= full_size(frame)[0] // frame.size[0]


def in_full(frame: Frame) -> Frame:
    return as_frame(frame.content) if isinstance(frame, ReducedPhoto) else frame
