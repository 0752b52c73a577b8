"""Cutting detected objects out of a frame."""

import numpy as np
from PIL import Image

from yolort.core.masks import CroppedMasks
from yolort.core.rotated import axes_of


def cut_out(
    bgr: np.ndarray, xyxy: np.ndarray, xywhr: np.ndarray | None, masks: CroppedMasks | None
) -> list[np.ndarray]:
    """As `Detections.crops` describes. A crop may be a view of `bgr`."""
    if xywhr is not None:
        image = Image.fromarray(bgr)
        return [_turned_upright(image, box) for box in xywhr]
    size = np.array(bgr.shape[1::-1])
    starts = np.floor(xyxy[:, :2]).clip(0, size - 1).astype(int)
    ends = np.ceil(xyxy[:, 2:]).clip(starts + 1, size).astype(int)
    crops = [bgr[top:bottom, left:right] for left, top, right, bottom in np.hstack([starts, ends])]
    if masks is None:
        return crops
    for index, crop in enumerate(crops):
        left, top, right, bottom = (masks.windows[index] - np.tile(starts[index], 2)).tolist()
        inside = np.zeros((*crop.shape[:2], 1), bool)
        inside[top:bottom, left:right, 0] = masks[index]
        crops[index] = crop * inside
    return crops


def _turned_upright(image: Image.Image, box: np.ndarray) -> np.ndarray:
    size = np.maximum(box[2:4].round(), 1).astype(int)
    axes = axes_of(box[4])
    matrix = np.column_stack([axes.T, box[:2] - size / 2 @ axes])
    return np.asarray(
        image.transform(
            tuple(size.tolist()), Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR
        )
    )
