"""Boxes and labels on an image."""

import colorsys
import functools
import math
import unicodedata
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from yolort.common.console import printable
from yolort.drawing.fonts import default_font, font_for
from yolort.drawing.layout import LabelLayout

_SMALLEST_TEXT = 11  # pixels
_LONGEST_NAME = 60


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
def _word(text: str, class_id: int, height: int) -> np.ndarray:
    """A part of a label, on the class's colour. The class number stands for a name that no font can write."""
    text = unicodedata.normalize("NFC", printable(text))
    font = font_for(text, height)
    if font is None:
        text, font = str(class_id), default_font(height)
    margin = height // 4
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, height + max(4, margin)), _colour(class_id))
    ImageDraw.Draw(tag).text((margin, height), text, fill=(0, 0, 0), font=font, anchor="ls")
    return np.asarray(tag)


def _text_height(box_side: float, image_side: int) -> int:
    """Smaller for a small box. There are few sizes, so that a label keeps its size from frame to frame."""
    heights = [max(_SMALLEST_TEXT, image_side // share) for share in (70, 120, 240)]
    return next((height for height in heights if 8 * height <= box_side), heights[-1])


def _wordings(detections: Labelled, index: int) -> list[list[str]]:
    """A detection's label as words: in full, and then cut down for where there is little room."""
    words = [str(detections.class_name[index])[:_LONGEST_NAME]]
    if not math.isnan(confidence := detections.confidence[index]):
        words.append(f"{confidence:.2f}")
    tracker_id = getattr(detections, "tracker_id", None)
    if tracker_id is not None and tracker_id[index] >= 0:
        words.insert(0, f"#{tracker_id[index]}")
    return [words, words[:1]]


def draw(bgr: np.ndarray, detections: Labelled, labels: bool = True) -> np.ndarray:
    """A copy of a height x width x 3 BGR image, with the detections on it.

    A label has the tracker id if there is one, the class name, and the confidence unless that is NaN, as for ground
    truth. No label covers another or hides a small box: earlier detections choose their places first, and a label with
    no room is shortened or left out.
    """
    canvas = np.array(bgr, order="C")
    rows, columns = canvas.shape[:2]
    image_side = max(rows, columns)
    boxes = detections.xyxy.round().clip(0, (columns, rows, columns, rows)).astype(int)
    class_ids = detections.class_id.tolist()
    for (left, top, right, bottom), class_id in zip(boxes[::-1].tolist(), class_ids[::-1], strict=True):
        box = canvas[top:bottom, left:right]
        line = min(max(2, round(image_side / 500)), 1 + min(box.shape[:2]) // 32)
        box[:line] = box[-line:] = box[:, :line] = box[:, -line:] = _colour(class_id)
    if not labels:
        return canvas
    layout = LabelLayout(boxes, (columns, rows))
    for index, class_id in enumerate(class_ids):
        height = _text_height(math.sqrt(layout.areas[index]), image_side)
        for words in _wordings(detections, index):
            tag = np.hstack([_word(word, class_id, height) for word in words])[:rows, :columns]
            if corner := layout.place(index, tag.shape[1], tag.shape[0]):
                x, y = corner
                canvas[y : y + tag.shape[0], x : x + tag.shape[1]] = tag
                break
    return canvas
