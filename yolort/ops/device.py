"""Where an op runs: which kernels, and whose memory."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from yolort import _C
from yolort.common.errors import YolortError


class KernelDevice:
    """A torch device. The tests subclass it to run the CUDA sources on host memory."""

    def __init__(self, device: torch.device | str) -> None:
        self.torch_device = torch.device(device)
        self.is_cuda = self.torch_device.type == "cuda"
        if self.torch_device.type not in ("cpu", "cuda"):
            raise YolortError(f"yolort has no kernels for the device {device}. Use the CPU or a CUDA device.")
        if self.is_cuda and not _C.CUDA_VERSION:
            raise YolortError("this build of yolort has no CUDA kernels. `yolort doctor` says how to get them.")

    @contextlib.contextmanager
    def kernels(self) -> Iterator[Any]:
        """The kernels, on torch's current stream, with the device made current."""
        if self.is_cuda:
            with torch.cuda.device(self.torch_device):
                yield _C.Cuda(torch.cuda.current_stream(self.torch_device).cuda_stream)
        else:
            yield _C.Cpu(torch.get_num_threads())

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.float32, channels_last: bool = False) -> Any:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        return torch.empty(tuple(shape), dtype=dtype, device=self.torch_device, memory_format=layout)

    def allocate(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        return self.empty(shape, getattr(torch, dtype))

    def download(self, buffer: torch.Tensor) -> np.ndarray:
        return buffer.cpu().numpy()

    def upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.copy()).to(self.torch_device, non_blocking=True)


def is_channels_last(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()


def readable(heads: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Heads as the kernels take them: all fp16 or all fp32, and each contiguous or channels-last."""
    if not heads or any(head.ndim != 4 for head in heads):
        shapes = [tuple(head.shape) for head in heads]
        raise YolortError(f"the heads have the shapes {shapes}. Each must be [batch, channels, rows, columns].")
    half = all(head.dtype == torch.float16 for head in heads)
    heads = [head if half else head.float() for head in heads]
    return [head if is_channels_last(head) else head.contiguous() for head in heads]
