"""Masks, skeletons and rotated boxes on a canvas."""

from typing import Protocol

import numpy as np

from yolort.common.skeleton import LIMBS, POINT_NAMES, VISIBLE
from yolort.drawing.canvas import Canvas, Colour

_MASK_OPACITY = np.uint8(100)  # of 255
_DARK = 20, 20, 20
_WHITE = 255, 255, 255
_SIDES: dict[frozenset[str], Colour] = {frozenset(["left"]): (40, 220, 255), frozenset(["right"]): (255, 170, 40)}


class Masks(Protocol):
    """What drawing reads of `CroppedMasks`."""

    @property
    def windows(self) -> np.ndarray: ...
    def __getitem__(self, index: int) -> np.ndarray: ...
    def polygon(self, index: int) -> np.ndarray: ...


def draw_polygon(canvas: Canvas, corners: np.ndarray, colour: Colour, thickness: float) -> None:
    """A side that runs both ways only joins two parts, and is left out."""
    sides = np.hstack([corners, np.roll(corners, -1, axis=0)]).tolist()
    backwards = {(x1, y1, x0, y0) for x0, y0, x1, y1 in sides}
    drawn = np.reshape([side for side in sides if tuple(side) not in backwards], (-1, 4))
    canvas.stroke(colour, drawn[:, :2], drawn[:, 2:], thickness)


def draw_mask(canvas: Canvas, masks: Masks, index: int, colour: Colour, thickness: float) -> None:
    """Translucent, with an outline that tells neighbours of one class apart."""
    left, top = masks.windows[index, :2].tolist()
    canvas.paint(colour, left, top, masks[index] * _MASK_OPACITY)
    draw_polygon(canvas, masks.polygon(index), colour, thickness)


def draw_keypoints(canvas: Canvas, keypoints: np.ndarray, colour: Colour, thickness: float) -> None:
    """COCO's 17 points are joined as a skeleton, with a colour for each side of the body. A dark rim sets them off."""
    places = keypoints[:, :2]
    is_seen = keypoints[:, 2] >= VISIBLE
    limbs = [limb for limb in LIMBS if is_seen[[*limb]].all()] if len(keypoints) == len(POINT_NAMES) else []
    ends = np.reshape(limbs, (-1, 2)).astype(int).T
    canvas.stroke(_DARK, places[ends[0]], places[ends[1]], thickness + 1.5)
    for start, end in limbs:
        sides = frozenset(POINT_NAMES[point].partition("_")[0] for point in (start, end)) - {"nose"}
        canvas.stroke(_SIDES.get(sides, _WHITE), places[[start]], places[[end]], thickness)
    canvas.stroke(_DARK, places[is_seen], places[is_seen], 1.8 * thickness + 2.5)
    canvas.stroke(_WHITE if limbs else colour, places[is_seen], places[is_seen], 1.8 * thickness + 0.5)
