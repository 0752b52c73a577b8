"""Preprocessing in plain NumPy."""

import numpy as np

from yolort.core.frame import LUMA_WEIGHTS, Frame
from yolort.core.preprocessing import DARKNET, Preprocessing, Resize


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


def _taps(source: int, fitted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half-pixel linear interpolation: each output's two sources, and the weight of the second."""
    positions = ((np.arange(fitted) + 0.5) * (source / fitted) - 0.5).clip(0)
    first = positions.astype(int).clip(max=source - 1)
    return first, np.minimum(first + 1, source - 1), positions - first


def _resized(planes: np.ndarray, width: int, height: int, eight_bit: bool) -> np.ndarray:
    (left, right, across), (top, bottom, down) = _taps(planes.shape[2], width), _taps(planes.shape[1], height)
    if not eight_bit:
        upper, lower = (
            planes[:, y][..., left] * (1 - across) + planes[:, y][..., right] * across for y in (top, bottom)
        )
        return upper * (1 - down[:, None]) + lower * down[:, None]
    # OpenCV's fixed point: positions in float32, weights out of 2048, and low bits dropped on the way.
    across, down = (
        np.rint(((first + weight).astype(np.float32) - first) * 2048).astype(int)
        for first, weight in ((left, across), (top, down))
    )
    rows = [planes[:, y].astype(int) for y in (top, bottom)]
    upper, lower = ((row[..., left] * (2048 - across) + row[..., right] * across) >> 4 for row in rows)
    return ((upper * (2048 - down[:, None]) >> 16) + (lower * down[:, None] >> 16) + 2) >> 2


def preprocess(
    frame: Frame, size: tuple[int, int], resize: Resize, preprocessing: Preprocessing = DARKNET, stride: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The network's input, [3, height, width], and the geometry that maps boxes back. See `yolort.ops.preprocess`.

    With a `stride`, each side loses whole strides of its padding.
    """
    (width, height), (w, h), how = size, frame.size, preprocessing
    fitted_w, fitted_h, ratio = width, height, min(width / w, height / h)
    if resize == "letterbox":
        fitted_w, fitted_h = (width, h * width // w) if width * h < height * w else (w * height // h, height)
        if how.rounding == "nearest":
            fitted_w, fitted_h = round(w * ratio), round(h * ratio)
        fitted_w, fitted_h = max(fitted_w, 1), max(fitted_h, 1)
    if stride:
        width = fitted_w + (width - fitted_w) % stride
        height = fitted_h + (height - fitted_h) % stride
    left, top = ((width - fitted_w) // 2, (height - fitted_h) // 2) if how.placement == "centre" else (0, 0)
    levels = np.full((3, height, width), float(how.fill))
    levels[:, top : top + fitted_h, left : left + fitted_w] = _resized(_rgb(frame), fitted_w, fitted_h, how.eight_bit)
    levels = levels[::-1] if how.color == "bgr" else levels
    image = (levels / 255 * how.white - np.reshape(how.mean, (3, 1, 1))) / np.reshape(how.std, (3, 1, 1))
    scales = (1 / ratio, 1 / ratio) if resize == "letterbox" and how.one_ratio else (w / fitted_w, h / fitted_h)
    return image.astype(np.float32), np.array([*scales, left, top, w, h], np.float32)
