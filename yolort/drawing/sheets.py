"""Several images with their boxes, side by side in one file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

from yolort.common.console import printable
from yolort.drawing.boxes import Labelled, draw
from yolort.drawing.fonts import default_font, font_for
from yolort.images import write_image

SHEET_IMAGES = 6
_CAPTION_HEIGHT = 16

Captioned = tuple[str, Labelled]


def save_sheet(path: Path, images: Sequence[tuple[np.ndarray, Labelled]], names: Sequence[str]) -> None:
    """`images` are RGB."""
    if images:
        _save_grid(path, [_panel(rgb, found, [names[k] for k in found.class_id], 480) for rgb, found in images], 3)


def save_pairs(path: Path, pairs: Iterable[tuple[np.ndarray, Captioned, Captioned]]) -> None:
    """A row for each RGB image, which is shown twice, with two sets of boxes under their captions."""
    panels = [
        _under(caption, _panel(rgb, found, found.class_name.tolist(), 800))
        for rgb, *sides in pairs
        for caption, found in sides
    ]
    _save_grid(path, panels, 2)


def _panel(rgb: np.ndarray, found: Labelled, class_names: Sequence[str], longer_side: int) -> Image.Image:
    scale = longer_side / max(rgb.shape[:2])
    width, height = (max(1, round(side * scale)) for side in rgb.shape[1::-1])
    bgr = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))[..., ::-1]
    detections = SimpleNamespace(
        xyxy=found.xyxy * scale, confidence=found.confidence, class_id=found.class_id, class_name=class_names
    )
    return Image.fromarray(draw(bgr, detections)[..., ::-1])


def _under(caption: str, panel: Image.Image) -> Image.Image:
    caption, top = printable(caption), 2 * _CAPTION_HEIGHT
    font = font_for(caption, _CAPTION_HEIGHT) or default_font(_CAPTION_HEIGHT)
    captioned = Image.new("RGB", (max(panel.width, round(font.getlength(caption))), panel.height + top), "white")
    captioned.paste(panel, (0, top))
    ImageDraw.Draw(captioned).text((0, top - 6), caption, fill="black", font=font, anchor="ls")
    return captioned


def _save_grid(path: Path, panels: Sequence[Image.Image], columns: int) -> None:
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    width, heights = max(panel.width for panel in panels) + 4, [max(panel.height for panel in row) + 4 for row in rows]
    sheet = Image.new("RGB", (width * len(rows[0]), sum(heights)), "white")
    for number, row in enumerate(rows):
        for column, panel in enumerate(row):
            sheet.paste(panel, (column * width + 2, sum(heights[:number]) + 2))
    write_image(path, np.asarray(sheet))
