"""Several images with their boxes, side by side in one file."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from yolort.drawing.boxes import Labelled, draw
from yolort.images import write_image

SHEET_IMAGES = 6
_COLUMNS, _TILE = 3, 480


def save_sheet(path: Path, images: Sequence[tuple[np.ndarray, Labelled]], names: Sequence[str]) -> None:
    """`images` are RGB."""
    if not images:
        return
    tiles = []
    for rgb, found in images:
        scale = _TILE / max(rgb.shape[:2])
        width, height = (max(1, round(side * scale)) for side in rgb.shape[1::-1])
        bgr = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))[..., ::-1]
        class_name = np.array([names[k] for k in found.class_id], str)
        detections = SimpleNamespace(
            xyxy=found.xyxy * scale, confidence=found.confidence, class_id=found.class_id, class_name=class_name
        )
        tiles.append(Image.fromarray(draw(bgr, detections)[..., ::-1]))
    width, height = (max(tile.size[axis] for tile in tiles) + 4 for axis in (0, 1))
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(tiles)), height * -(-len(tiles) // _COLUMNS)), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % _COLUMNS * width + 2, index // _COLUMNS * height + 2))
    write_image(path, np.asarray(sheet))
