"""The preprocess op."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from yolort import _C
from yolort.core.frame import as_frame
from yolort.core.preprocessing import DARKNET, Color, Preprocessing, Resize
from yolort.core.spec import Size, parse_size
from yolort.ops.device import KernelDevice


def preprocess(
    frames: Sequence[Any],
    size: Size,
    resize: Resize = "stretch",
    preprocessing: Preprocessing = DARKNET,
    *,
    color: Color | None = None,
    dtype: torch.dtype = torch.float32,
    device: KernelDevice | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Resize uint8 frames, of any sizes, to the network's input.

    Args:
        frames: anything that `Detector` takes as a frame. If one is on a GPU, the op runs there.
        size: the input's width and height.
        preprocessing: a spec's own. By default the input is RGB in [0, 1].

    Returns:
        The input, [batch, 3, height, width]; and the geometry that `nms` maps boxes back with,
        [batch, 6]: scale x and y, offset x and y, and the frame's width and height.
    """
    width, height = parse_size(size)
    fields = preprocessing.fields(resize)
    frames = [as_frame(frame, color) for frame in frames]
    device = device or KernelDevice(next((frame.arrays[0].device for frame in frames if frame.on_device), "cpu"))
    geometry = np.empty((len(frames), _C.GEOMETRY_WORDS), np.float32)
    with device.kernels() as kernels:
        if isinstance(kernels, _C.Cpu):
            output = device.empty((len(frames), 3, height, width))
            kernels.preprocess([frame.native for frame in frames], fields, output, geometry)
            return output.to(dtype), torch.from_numpy(geometry)
        frames = [
            frame if frame.on_device else replace(frame, arrays=tuple(map(device.upload, frame.arrays)))
            for frame in frames
        ]
        table = np.empty((len(frames), _C.FRAME_BYTES), np.uint8)
        kernels.describe([frame.native for frame in frames], width, height, fields, table, geometry)
        output = device.empty((len(frames), 3, height, width), dtype if dtype == torch.float16 else torch.float32)
        kernels.preprocess(device.upload(table), output)
    return output.to(dtype), device.upload(geometry)
