"""Detections and their labels on an image."""

import colorsys
import functools
import math
import unicodedata
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from yolort.common.console import printable
from yolort.drawing.canvas import Canvas, Colour
from yolort.drawing.fonts import default_font, font_for
from yolort.drawing.layout import LabelLayout
from yolort.drawing.shapes import draw_keypoints, draw_mask, draw_polygon

_SMALLEST_TEXT = 11  # pixels
_LONGEST_NAME = 60


class Labelled(Protocol):
    """What drawing reads of `Detections`, which in turn calls it. It also draws any shapes that they have."""

    @property
    def xyxy(self) -> np.ndarray: ...
    @property
    def confidence(self) -> np.ndarray: ...
    @property
    def class_id(self) -> np.ndarray: ...
    @property
    def class_name(self) -> np.ndarray: ...


def _colour(class_id: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.7, 1.0))
    return red, green, blue


@functools.lru_cache(maxsize=4096)
def _word(text: str, class_id: int, height: int) -> np.ndarray:
    """The ink of a part of a label. The class number stands for a name that no font can write."""
    text = unicodedata.normalize("NFC", printable(text))
    font = font_for(text, height)
    if font is None:
        text, font = str(class_id), default_font(height)
    margin = height // 4
    tag = Image.new("L", (round(font.getlength(text)) + 2 * margin, height + max(4, margin)))
    ImageDraw.Draw(tag).text((margin, height), text, fill=255, font=font, anchor="ls")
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
    """A copy of a height x width x 3 BGR image, with the detections on it."""
    copy = np.array(bgr, order="C")
    draw_on(Canvas.of_bgr(copy), detections, labels)
    return copy


def draw_on(canvas: Canvas, detections: Labelled, labels: bool = True) -> None:
    """A label has the tracker id if there is one, the class name, and the confidence unless that is NaN, as for ground
    truth. No label covers another or hides a small box: earlier detections choose their places first, and a label with
    no room is shortened or left out.
    """
    boxes = detections.xyxy.round().clip(0, (canvas.width, canvas.height) * 2).astype(int)
    masks, keypoints, corners = (getattr(detections, name, None) for name in ("cropped_masks", "keypoints", "corners"))
    thickest = max(2, round(max(canvas.width, canvas.height) / 500))
    for index in reversed(range(len(boxes))):
        left, top, right, bottom = boxes[index].tolist()
        colour = _colour(int(detections.class_id[index]))
        line = min(thickest, 1 + min(right - left, bottom - top) // 32)
        if masks is not None:
            draw_mask(canvas, masks, index, colour, max(line * 0.75, 1.25))
        if corners is not None:
            draw_polygon(canvas, corners[index], colour, max(line, 1.5))
        elif right > left and bottom > top:
            line = line if masks is None and keypoints is None else (line + 1) // 2  # the shape is what matters
            for side in top, bottom - line:
                canvas.fill(colour, left, side, right, side + line)
            for side in left, right - line:
                canvas.fill(colour, side, top, side + line, bottom)
        if keypoints is not None:
            height = max(right - left, bottom - top)
            draw_keypoints(canvas, keypoints[index], colour, min(max(height / 90, 1), 1.5 * thickest))
    if labels:
        _draw_labels(canvas, detections, boxes, corners)


def _draw_labels(canvas: Canvas, detections: Labelled, boxes: np.ndarray, corners: np.ndarray | None) -> None:
    layout = LabelLayout(boxes, (canvas.width, canvas.height))
    for index, class_id in enumerate(detections.class_id.tolist()):
        height = _text_height(math.sqrt(layout.areas[index]), max(canvas.width, canvas.height))
        # A rotated box does not touch the corners of the upright box around it.
        anchor = None if corners is None else corners[index, corners[index, :, 1].argmin()].round().astype(int).tolist()
        for words in _wordings(detections, index):
            ink = np.hstack([_word(word, class_id, height) for word in words])[: canvas.height, : canvas.width]
            if corner := layout.place(index, ink.shape[1], ink.shape[0], anchor):
                x, y = corner
                canvas.fill(_colour(class_id), x, y, x + ink.shape[1], y + ink.shape[0])
                canvas.paint((0, 0, 0), x, y, ink)
                break
