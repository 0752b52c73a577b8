"""The fixed buffers that a captured graph reads and writes, and the staging of host frames."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from yolort import _C
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.core.frame import Frame
from yolort.core.plan import PlanInfo
from yolort.core.postprocess import control_widths, result_layout
from yolort.core.preprocessing import PreprocessFields
from yolort.core.spec import Spec

_ALIGNMENT = 256  # of every tensor that TensorRT is given
_MOST_BYTES_AN_ELEMENT = 4  # one channel of a four-channel image


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Arena:
    """Tensors side by side in pinned memory and again on the device, so that one copy moves them all."""

    def __init__(self, stream: CudaStream, **layout: tuple[torch.dtype, tuple[int, ...]]) -> None:
        spans, end = {}, 0
        for name, (dtype, shape) in layout.items():
            spans[name] = slice(_aligned(end), end := _aligned(end) + math.prod(shape) * dtype.itemsize)
        self._host, self._device = stream.pinned(end), stream.device.empty((end,), torch.uint8)
        self.host = {name: self._host[spans[name]].view(t).view(shape).numpy() for name, (t, shape) in layout.items()}
        self.device = {name: self._device[spans[name]].view(t).view(shape) for name, (t, shape) in layout.items()}

    def upload(self) -> None:
        self._device.copy_(self._host, non_blocking=True)

    def download(self) -> None:
        self._host.copy_(self._device, non_blocking=True)


def controls_for(stream: CudaStream, info: PlanInfo, batch: int) -> Arena:
    controls = {name: (torch.float32, (batch, width)) for name, width in control_widths(info.spec).items()}
    return Arena(stream, table=(torch.uint8, (batch, _C.FRAME_BYTES)), **controls)


def results_for(stream: CudaStream, info: PlanInfo, batch: int) -> Arena:
    layout = result_layout(info.max_det, info.spec.extra, info.nms_indices or not info.plugins)
    return Arena(stream, **{name: (getattr(torch, dtype), (batch, *shape)) for name, (dtype, shape) in layout.items()})


class StridedView:
    """Bytes of a device buffer with any strides, even the negative ones that a torch tensor cannot have.

    It has just what the kernels' bindings ask of a tensor.
    """

    def __init__(self, buffer: torch.Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.buffer, self._offset, self.shape, self._strides = buffer, offset, shape, strides
        self.dtype, self.element_size = buffer.dtype, buffer.element_size

    @property
    def is_cuda(self) -> bool:
        return self.buffer.is_cuda

    @property
    def is_cpu(self) -> bool:
        return self.buffer.is_cpu

    def data_ptr(self) -> int:
        return self.buffer.data_ptr() + self._offset

    def stride(self) -> tuple[int, ...]:
        return self._strides


class Packing(NamedTuple):
    """How to copy an array's bytes in long runs, and where its elements then lie."""

    runs: np.ndarray  # the bytes in the order of their addresses; the last axis is contiguous
    offset: int  # of the array's first element in a contiguous copy of `runs`
    strides: tuple[int, ...]  # of the array in that copy

    def copy_to(self, target: np.ndarray, needed: np.ndarray) -> None:
        """Where the array lies row after row, only the rows that are `needed`. A 1080p frame needs a third for 640."""
        pitch = self.strides[0]
        last = (len(needed) - 1) * pitch  # where the last row starts. A crop's is shorter than the pitch
        if self.runs.ndim > 1 or not 0 < self.runs.size - last <= pitch:
            return np.copyto(target.reshape(self.runs.shape), self.runs)
        row = np.dtype((np.void, pitch))
        np.copyto(target[:last].view(row), self.runs[:last].view(row), where=needed[:-1])
        target[last:] = self.runs[last:]


@functools.lru_cache(64)
def rows_read(frame_size: tuple[int, int], rows: int, size: tuple[int, int], fields: PreprocessFields) -> np.ndarray:
    """Which `rows` of a frame's plane count in preprocess, for an input of this `size`. Chroma has half the rows."""
    read = _C.rows_read(*frame_size, *size, fields)
    return read if rows == len(read) else np.logical_or.reduceat(read, np.arange(0, len(read), 2))


def pack(array: np.ndarray) -> Packing:
    """A run takes in the finest axes, gaps and all, while the gaps are small: NumPy is slow on short runs."""
    ascending = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    shape, strides = array.shape, list(ascending.strides)
    outer = sorted(range(array.ndim), key=lambda axis: -strides[axis])
    run = elements = 1
    while outer:
        longer = run + (shape[outer[-1]] - 1) * strides[outer[-1]]
        if longer > _MOST_BYTES_AN_ELEMENT * elements * shape[outer[-1]]:
            break
        run, elements = longer, elements * shape[outer.pop()]
    runs = as_strided(ascending, [*(shape[axis] for axis in outer), run], [*(strides[axis] for axis in outer), 1])
    for axis in reversed(outer):
        strides[axis], run = run, run * shape[axis]
    reversed_axes = [axis for axis in range(array.ndim) if array.strides[axis] < 0]
    offset = sum((shape[axis] - 1) * strides[axis] for axis in reversed_axes)
    return Packing(runs, offset, tuple(-step if axis in reversed_axes else step for axis, step in enumerate(strides)))


class Staging:
    """Takes host frames to the device through pinned memory. It grows to the largest batch that it has seen."""

    def __init__(self, stream: CudaStream, spec: Spec) -> None:
        self._stream = stream
        self._input = spec.size, spec.preprocessing.fields(spec.resize)
        self._allocate(_ALIGNMENT)

    def _allocate(self, size: int) -> None:
        self._host, self._device = self._stream.pinned(size), self._stream.device.empty((size,), torch.uint8)

    def upload(self, frames: Sequence[Frame], borrow: bool) -> list[Frame]:
        """The frames on this device, for the preprocess kernel. The last upload must be over: its memory is reused.

        Args:
            borrow: the frames stay as they are until the upload is over, so pinned ones need no copy on the host.
        """
        packings = [[] if frame.on_device else [pack(array) for array in frame.arrays] for frame in frames]
        needed = sum(_aligned(packing.runs.size) for planes in packings for packing in planes)
        if needed > len(self._host):
            self._allocate(needed)
        moved, start, gpu = [], 0, self._stream.device.torch_device
        for frame, planes in zip(frames, packings, strict=True):
            if frame.on_device and all(array.device == gpu for array in frame.arrays):
                moved.append(frame)
                continue
            arrays = [array.to(gpu, non_blocking=True) for array in frame.arrays if frame.on_device]
            for array, packing in zip(frame.arrays, planes, strict=False):
                host, device = (memory[start : start + packing.runs.size] for memory in (self._host, self._device))
                if borrow and _is_pinned(packing.runs):
                    host = torch.from_numpy(packing.runs)
                else:
                    packing.copy_to(host.numpy(), rows_read(frame.size, len(array), *self._input))
                device.copy_(host, non_blocking=True)  # at once, so that it runs while the next array is staged
                arrays.append(StridedView(device, packing.offset, array.shape, packing.strides))
                start += _aligned(packing.runs.size)
            moved.append(replace(frame, arrays=tuple(arrays)))
        return moved


def _is_pinned(runs: np.ndarray) -> bool:
    return runs.ndim == 1 and runs.flags.writeable and torch.from_numpy(runs).is_pinned()
