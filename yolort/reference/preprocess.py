"""Preprocessing in plain NumPy."""

import numpy as np

from yolort.ops.frames import LUMA_WEIGHTS, Frame
from yolort.spec import Resize


def _rgb(frame: Frame) -> np.ndarray:
    """[3, height, width], from 0 to 255."""
    first, *chroma = frame.to_host().arrays
    if not chroma:
        channels = np.broadcast_to(first.transpose(2, 0, 1)[:3], (3, *first.shape[:2]))
        return channels[::-1] if frame.layout == "bgr" else channels
    uv = chroma[0].transpose(2, 0, 1) if frame.layout == "nv12" else np.stack(chroma)
    u, v = uv.repeat(2, 1).repeat(2, 2)[:, : first.shape[0], : first.shape[1]] - 128.0
    y = first.astype(np.float64)
    if not frame.full_range:
        y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
    kr, kb = LUMA_WEIGHTS[frame.matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return np.stack([red, green, blue]).round().clip(0, 255)


def _resized_rows(planes: np.ndarray, rows: int) -> np.ndarray:
    """Half-pixel linear interpolation along the middle axis."""
    last = planes.shape[1] - 1
    positions = ((np.arange(rows) + 0.5) * (last + 1) / rows - 0.5).clip(0, last)
    above = positions.astype(int)
    weight = (positions - above)[:, None]
    return planes[:, above] * (1 - weight) + planes[:, np.minimum(above + 1, last)] * weight


def preprocess(frame: Frame, size: tuple[int, int], resize: Resize) -> tuple[np.ndarray, np.ndarray]:
    """The network's input, [3, height, width], and the geometry that maps boxes back. See `yolort.ops.preprocess`."""
    (width, height), (w, h) = size, frame.size
    fitted_w, fitted_h = width, height
    if resize == "letterbox":
        fitted_w, fitted_h = (width, h * width // w) if width * h < height * w else (w * height // h, height)
        fitted_w, fitted_h = max(fitted_w, 1), max(fitted_h, 1)
    left, top = (width - fitted_w) // 2, (height - fitted_h) // 2
    resized = _resized_rows(_resized_rows(_rgb(frame), fitted_h).swapaxes(1, 2), fitted_w).swapaxes(1, 2)
    image = np.full((3, height, width), 0.5, np.float32)
    image[:, top : top + fitted_h, left : left + fitted_w] = resized / 255
    return image, np.array([w / fitted_w, h / fitted_h, left, top, w, h], np.float32)
