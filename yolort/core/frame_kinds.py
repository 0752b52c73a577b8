"""Giving pixels back in the kind of frame that the caller passed."""

from typing import Any

import numpy as np
from PIL import Image

from yolort.core.frame import Frame, is_encoded


def like(original: Any, frame: Frame, bgr: np.ndarray) -> Any:
    """A copy of height x width x 3 BGR pixels, in the kind, axis order and colour order of `original`.

    `frame` is `original` as a `Frame`. A path gives a PIL image. A `Frame`, or an array of another library than NumPy
    or torch, gives a NumPy array.
    """
    pixels = bgr[..., ::-1] if frame.layout == "rgb" else bgr
    if is_encoded(original):
        return Image.fromarray(pixels)
    shape = tuple(getattr(original, "shape", ()))
    if len(shape) == 3 and shape[:2] != tuple(frame.arrays[0].shape[:2]):  # its channels come first
        pixels = pixels.transpose(2, 0, 1)
    pixels = pixels.copy()
    if hasattr(original, "is_cuda"):
        import torch

        return torch.from_numpy(pixels).to(original.device)
    return pixels
