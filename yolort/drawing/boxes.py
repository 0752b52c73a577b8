"""Boxes and labels on an image."""

import colorsys
import functools
import unicodedata
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from yolort.common.console import printable
from yolort.drawing.fonts import default_font, font_for


class Labelled(Protocol):
    """What drawing reads of `Detections`, which in turn calls it."""

    @property
    def xyxy(self) -> np.ndarray: ...
    @property
    def confidence(self) -> np.ndarray: ...
    @property
    def class_id(self) -> np.ndarray: ...
    @property
    def class_name(self) -> np.ndarray: ...


def _colour(class_id: int) -> tuple[int, ...]:
    """BGR. Steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.7, 1.0))[::-1]


@functools.lru_cache(maxsize=4096)
def _label(name: str, score: str, class_id: int, height: int) -> np.ndarray:
    """The name and the score on the class's colour. The class number stands for a name that no font can write."""
    name = unicodedata.normalize("NFC", printable(name))
    plain, font = default_font(height), font_for(name, height)
    if font is None:
        name, font = str(class_id), plain
    score_left = 3 + round(font.getlength(name)) + height // 2
    size = score_left + round(plain.getlength(score)) + 3, height + max(4, height // 4)
    pen = ImageDraw.Draw(tag := Image.new("RGB", size, _colour(class_id)))
    pen.text((3, height), name, fill=(0, 0, 0), font=font, anchor="ls")
    pen.text((score_left, height), score, fill=(0, 0, 0), font=plain, anchor="ls")
    return np.asarray(tag)


def draw(bgr: np.ndarray, detections: Labelled) -> np.ndarray:
    """A copy of a height x width x 3 BGR image, with the best detections on top."""
    canvas = np.array(bgr, order="C")
    rows, columns = canvas.shape[:2]
    line, text_height = max(2, round(max(rows, columns) / 500)), max(11, max(rows, columns) // 70)
    for index in reversed(range(len(detections.xyxy))):
        left, top, right, bottom = detections.xyxy[index].round().astype(int).clip(0).tolist()
        class_id, box = int(detections.class_id[index]), canvas[top:bottom, left:right]
        box[:line] = box[-line:] = box[:, :line] = box[:, -line:] = _colour(class_id)
        tag = _label(detections.class_name[index][:60], f"{detections.confidence[index]:.2f}", class_id, text_height)
        y, x = max(top - tag.shape[0], 0), max(min(left, columns - tag.shape[1]), 0)
        place = canvas[y : y + tag.shape[0], x : x + tag.shape[1]]
        place[:] = tag[: place.shape[0], : place.shape[1]]
    return canvas
