"""The NMS op. Its outputs have fixed shapes, and it does not wait for the device."""

from dataclasses import replace

import numpy as np
import torch

from yolort.core.postprocess import Boxes, Thresholds
from yolort.ops.decode import Candidates


def nms(candidates: Candidates, geometry: torch.Tensor | None = None, *, iou: float | None = None) -> Boxes:
    """Exact greedy NMS, with the settings that the candidates were decoded with. Ties go to the lower box, then class.

    The result also has any keypoints, rotated boxes or mask coefficients of the boxes that are kept.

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
    results = Boxes.allocate(batch, settings.max_det, candidates.spec.extra, device)
    geometry = geometry.to(device.torch_device, torch.float32).contiguous()
    with device.kernels() as kernels:
        candidates.postprocess.nms(kernels, candidates.heads, thresholds, geometry, results)
    return results
