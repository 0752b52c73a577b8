"""The masks op."""

import torch

from yolort.common.errors import YolortError
from yolort.core.masks import packed_shapes, windows_of
from yolort.core.postprocess import Boxes
from yolort.ops.device import KernelDevice


def masks(boxes: Boxes, image: int = 0, *, device: KernelDevice | None = None) -> torch.Tensor:
    """One image's masks as bool [count, height, width], on the device of its boxes. It waits for their count.

    Args:
        boxes: from `nms` with a geometry, or from `Detector.on_device`.
    """
    if boxes.mask_source is None:
        raise YolortError("these boxes have no masks. Use a segmentation model.")
    device = device or KernelDevice(boxes.xyxy.device)
    width, height = device.download(boxes.mask_source.geometry[image, -2:]).tolist()
    if width == torch.inf:
        raise YolortError("masks are made in the frame's pixels. Give `nms` the geometry from `preprocess`.")
    windows = windows_of(device.download(boxes.xyxy[image, : int(boxes.counts[image])]))
    with device.kernels() as kernels:
        packed = boxes.packed_masks(kernels, device, image, windows)
    shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)
    full = torch.zeros((len(windows), int(height), int(width)), dtype=torch.bool, device=packed.device)
    start = 0
    for index, (lines, line_bytes) in enumerate(packed_shapes(windows).tolist()):
        left, top, right, bottom = windows[index].tolist()
        bits = packed[start : start + lines * line_bytes, None] >> shifts & 1
        full[index, top:bottom, left:right] = bits.view(lines, 8 * line_bytes)[:, : right - left]
        start += lines * line_bytes
    return full
