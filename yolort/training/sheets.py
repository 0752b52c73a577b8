"""Several pictures with their boxes, side by side in one file."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from yolort.images import write_image
from yolort.runtime.detections import Detections
from yolort.runtime.draw import draw
from yolort.runtime.engine import Found

SHEET_PICTURES = 6
_COLUMNS, _TILE = 3, 480


def save_sheet(path: Path, pictures: Sequence[tuple[np.ndarray, Found]], names: Sequence[str]) -> None:
    """`pictures` are RGB."""
    if not pictures:
        return
    tiles = []
    for rgb, found in pictures:
        scale = _TILE / max(rgb.shape[:2])
        size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
        bgr = cv2.cvtColor(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
        detections = Detections(
            found.xyxy * scale, found.confidence, found.class_id, [names[k] for k in found.class_id]
        )
        tiles.append(Image.fromarray(draw(bgr, detections)[..., ::-1]))
    width, height = (max(tile.size[axis] for tile in tiles) + 4 for axis in (0, 1))
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(tiles)), height * -(-len(tiles) // _COLUMNS)), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % _COLUMNS * width + 2, index // _COLUMNS * height + 2))
    write_image(path, np.asarray(sheet))
