"""The NMS op. Its outputs have fixed shapes, and it does not wait for the device."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from yolort.core.postprocess import Results, Thresholds
from yolort.ops.decode import Candidates


class Boxes(NamedTuple):
    """Detections by falling confidence. Rows past an image's count are zero, with class -1."""

    xyxy: torch.Tensor  # [batch, max_det, 4] in source pixels
    confidence: torch.Tensor  # [batch, max_det]
    class_id: torch.Tensor  # [batch, max_det] int32
    counts: torch.Tensor  # [batch] int32


def nms(candidates: Candidates, geometry: torch.Tensor | None = None, *, iou: float | None = None) -> Boxes:
    """Exact greedy NMS, with the settings that the candidates were decoded with. Ties go to the lower box, then class.

    Args:
        geometry: from `preprocess`. Boxes are mapped to source pixels before NMS and clipped after it. Without it
            they stay in input pixels, clipped at zero only.
        iou: replaces that of the settings.
    """
    device, batch = candidates.device, len(candidates.best)
    settings = candidates.settings if iou is None else replace(candidates.settings, iou=iou)
    if geometry is None:
        geometry = device.upload(np.tile(np.array([1, 1, 0, 0, np.inf, np.inf], np.float32), (batch, 1)))
    thresholds = Thresholds.of(settings, candidates.spec, batch, device)
    results = Results.allocate(batch, settings.max_det, device)
    geometry = geometry.to(device.torch_device, torch.float32).contiguous()
    with device.kernels() as kernels:
        candidates.postprocess.nms(kernels, candidates.heads, thresholds, geometry, results)
    return Boxes(results.boxes, results.scores, results.classes, results.counts[:, 0])
