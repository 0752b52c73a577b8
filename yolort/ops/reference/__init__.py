"""The ops' plain versions, on torch tensors. They share no code with the kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from yolort.core import reference as in_numpy
from yolort.core.frame import Frame
from yolort.core.preprocessing import DARKNET, Preprocessing, Resize
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.ops.reference.aligned_loss import aligned_loss
from yolort.ops.reference.region_loss import region_loss

__all__ = ["aligned_loss", "decode", "nms", "preprocess", "region_loss"]


def _stacked(images: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
    first, second = (torch.from_numpy(np.stack(column)) for column in zip(*images, strict=True))
    return first, second


def preprocess(
    frames: Sequence[Frame], size: tuple[int, int], resize: Resize, preprocessing: Preprocessing = DARKNET
) -> tuple[Tensor, Tensor]:
    """The input and geometry of `yolort.ops.preprocess`, on the host."""
    return _stacked([in_numpy.preprocess(frame, size, resize, preprocessing) for frame in frames])


def decode(heads: Sequence[Tensor], spec: Spec, settings: Settings | None = None) -> tuple[Tensor, Tensor]:
    """Every box, [batch, boxes, 4] in input pixels, and its scores, [batch, boxes, classes]; 0 where they fail."""
    images = zip(*(head.float().numpy(force=True) for head in heads), strict=True)
    return _stacked([in_numpy.decode(image, spec, settings or Settings()) for image in images])


def nms(
    boxes: Tensor, scores: Tensor, geometry: Tensor, settings: Settings, diou_beta: float = 0.0
) -> tuple[Tensor, ...]:
    """The corners, confidences and classes of one image, from its part of what `decode` gives."""
    boxes_array, scores_array, geometry_array = (tensor.numpy(force=True) for tensor in (boxes, scores, geometry))
    return tuple(map(torch.from_numpy, in_numpy.nms(boxes_array, scores_array, geometry_array, settings, diou_beta)))
