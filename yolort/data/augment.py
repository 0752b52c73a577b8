"""Random changes to an image and its boxes. Boxes are rows of class, x1, y1, x2, y2 in pixels, and a weight."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolort import _C
from yolort.core.preprocessing import Resize
from yolort.data.anchors import fitted_size

GREY = 128
LEAST_VISIBLE = 0.25  # a box with less of its area left in the image is no longer a label
LEAST_SIDE = 1.0


class LabelledImage(NamedTuple):
    rgb: np.ndarray
    boxes: np.ndarray


@dataclass(frozen=True)
class Augmentation:
    """How much to vary. Each amount is an upper bound, and `flip` to `mixup` are probabilities.

    Attributes:
        jitter: width and height each change by this fraction, as in Darknet.
        zoom: the image is scaled up or down by this factor.
        shift: it moves by this fraction of the input, beyond the room that it has.
        hue: in turns. `saturation` and `exposure` are factors, up or down, as in Darknet.
    """

    jitter: float = 0.1
    zoom: float = 1.5
    shift: float = 0.1
    hue: float = 0.02
    saturation: float = 1.5
    exposure: float = 1.3
    flip: float = 0.5
    flip_vertical: float = 0.0
    mosaic: float = 0.5
    mixup: float = 0.0


@dataclass(frozen=True)
class Augmenter:
    """Makes training images of one `size`. `another` gives the further images that mosaic and mix-up need."""

    amounts: Augmentation
    size: tuple[int, int]
    resize: Resize
    random: np.random.Generator
    another: Callable[[], LabelledImage]

    def __call__(self, image: LabelledImage) -> LabelledImage:
        result = self._one(image)
        if self.random.random() < self.amounts.mixup:
            result = mix(result, self._one(self.another()), self.random.beta(1.5, 1.5))
        return result

    def _one(self, image: LabelledImage) -> LabelledImage:
        if self.random.random() < self.amounts.mosaic:
            rgb, boxes = self._mosaic([image, self.another(), self.another(), self.another()])
        else:
            extent = self._extent(image)
            room = self.size - extent
            reach = np.abs(room) / 2 + self.amounts.shift * np.array(self.size)
            rgb, boxes = self._place(image, extent, room / 2 + self.random.uniform(-reach, reach), self.size)
        hue = self.random.uniform(-self.amounts.hue, self.amounts.hue)
        return LabelledImage(
            recolour(rgb, hue, self._gain(self.amounts.saturation), self._gain(self.amounts.exposure)), boxes
        )

    def _mosaic(self, images: Sequence[LabelledImage]) -> LabelledImage:
        """Four images that meet at a random point."""
        width, height = self.size
        x, y = (round(side * self.random.uniform(0.25, 0.75)) for side in self.size)
        canvas, labels = np.empty((height, width, 3), np.uint8), []
        windows = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
        for image, (left, top, right, bottom) in zip(images, windows, strict=True):
            window, extent = (right - left, bottom - top), self._extent(image)
            corner = (window - extent) * self.random.random(2)
            canvas[top:bottom, left:right], boxes = self._place(image, extent, corner, window)
            labels.append(boxes + np.array([0, left, top, left, top, 0]))
        return LabelledImage(canvas, np.concatenate(labels))

    def _gain(self, most: float) -> float:
        return self.random.uniform(1, most) ** self.random.choice((-1, 1))

    def _extent(self, image: LabelledImage) -> np.ndarray:
        fitted = np.array(fitted_size(image.rgb.shape[1::-1], self.size, self.resize))
        return fitted * self._gain(self.amounts.zoom) * (1 + self.random.uniform(-1, 1, 2) * self.amounts.jitter)

    def _place(
        self, image: LabelledImage, extent: np.ndarray, corner: np.ndarray, window: tuple[int, int]
    ) -> LabelledImage:
        flipped = self.random.random(2) < (self.amounts.flip, self.amounts.flip_vertical)
        scale = extent / image.rgb.shape[1::-1] * np.where(flipped, -1, 1)
        return warp(image, scale, corner + extent * flipped, window)


def warp(image: LabelledImage, scale: np.ndarray, offset: np.ndarray, size: tuple[int, int]) -> LabelledImage:
    """Move each point p to `scale * p + offset` on a grey canvas of `size`. A negative scale mirrors."""
    rgb = _C.warp(np.ascontiguousarray(image.rgb), scale.tolist(), offset.tolist(), size, GREY)
    whole = np.sort(image.boxes[:, 1:5].reshape(-1, 2, 2) * scale + offset, axis=1)
    seen = whole.clip(0, size)
    sides, whole_sides = seen[:, 1] - seen[:, 0], whole[:, 1] - whole[:, 0]
    keep = (sides >= LEAST_SIDE).all(1) & (sides.prod(1) >= LEAST_VISIBLE * whole_sides.prod(1))
    boxes = image.boxes.copy()
    boxes[:, 1:5] = seen.reshape(-1, 4)
    return LabelledImage(rgb, boxes[keep])


def shrink(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to a smaller `size`, bilinearly and without antialiasing, as a detector's preprocessing does."""
    return _C.warp(np.ascontiguousarray(rgb), np.divide(size, rgb.shape[1::-1]).tolist(), (0, 0), size, GREY)


def recolour(rgb: np.ndarray, hue: float, saturation: float, exposure: float) -> np.ndarray:
    """Turn the hue by `hue` turns, and multiply saturation and value."""
    if not hue and math.isclose(saturation, 1) and math.isclose(exposure, 1):
        return rgb
    return _C.recolour(np.ascontiguousarray(rgb), hue, saturation, exposure)


def mix(first: LabelledImage, second: LabelledImage, share: float) -> LabelledImage:
    """Blend two images of one size. Each box is weighted by its image's share."""
    boxes = np.concatenate([first.boxes, second.boxes])
    boxes[:, 5] *= np.repeat((share, 1 - share), (len(first.boxes), len(second.boxes)))
    return LabelledImage(_C.blend(np.ascontiguousarray(first.rgb), np.ascontiguousarray(second.rgb), share), boxes)
