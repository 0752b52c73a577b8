"""ONNX's sliding-window operators in torch, over height and width: convolution and pooling."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class _Margin(NamedTuple):
    """The padding of one axis. `overhang` is how far past it the last window reaches under `ceil_mode`."""

    before: int
    after: int
    overhang: int


def _margins(a: Mapping[str, Any], x: Tensor, window: Sequence[int]) -> list[_Margin]:
    """For the height, then the width."""
    margins, automatic = [], a.get("auto_pad", b"NOTSET")
    for axis, size in enumerate(x.shape[2:]):
        stride, span = a.get("strides", (1, 1))[axis], (window[axis] - 1) * a.get("dilations", (1, 1))[axis] + 1
        before, after = a.get("pads", (0, 0, 0, 0))[axis::2] if automatic == b"NOTSET" else (0, 0)
        if automatic in (b"SAME_UPPER", b"SAME_LOWER"):
            total = max((size - 1) // stride * stride + span - size, 0)
            before = total // 2 if automatic == b"SAME_UPPER" else total - total // 2
            after = total - before
        overhang = (span - before - size - after) % stride if a.get("ceil_mode") and automatic == b"NOTSET" else 0
        if after + overhang >= span:  # that window would start beyond the image
            overhang = 0
        margins.append(_Margin(before, after, overhang))
    return margins


def _padded(x: Tensor, margins: Sequence[_Margin], value: float) -> Tensor:
    rows, columns = margins
    sides = columns.before, columns.after + columns.overhang, rows.before, rows.after + rows.overhang
    return functional.pad(x, sides, value=value)


def _torch_can_pad(margins: Sequence[_Margin], window: Sequence[int]) -> bool:
    """torch's pools pad both sides alike, by at most half a window."""
    return all(m.before == m.after <= size // 2 and not m.overhang for m, size in zip(margins, window, strict=True))


def convolve(
    a: Mapping[str, Any], x: Tensor, weight: Tensor, bias: Tensor | None = None, *, search: bool = True
) -> Tensor:
    """Never in TF32, whatever torch's global switches say. With `search`, cuDNN times its algorithms on first use."""
    margins = _margins(a, x, weight.shape[2:])
    padding = [margin.before for margin in margins]
    if padding != [margin.after for margin in margins]:
        x, padding = _padded(x, margins, 0.0), [0, 0]
    strides, dilations = a.get("strides", (1, 1)), a.get("dilations", (1, 1))
    return torch.ops.aten._convolution(
        x, weight, bias, strides, padding, dilations, False, (0, 0), a.get("group", 1), search, False, True, False
    )


def convolve_transposed(a: Mapping[str, Any], x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """ONNX's pads crop the result, each side by its own amount."""
    window = a.get("strides", (1, 1)), (0, 0), a.get("dilations", (1, 1)), True, a.get("output_padding", (0, 0))
    y = torch.ops.aten._convolution(x, weight, bias, *window, a.get("group", 1), False, False, True, False)
    top, left, bottom, right = a.get("pads", (0, 0, 0, 0))
    return y[:, :, top : y.shape[2] - bottom, left : y.shape[3] - right]


def max_pool(a: Mapping[str, Any], x: Tensor) -> Tensor:
    window, strides, dilations = a["kernel_shape"], a.get("strides", [1, 1]), a.get("dilations", [1, 1])
    margins = _margins(a, x, window)
    if _torch_can_pad(margins, window):
        return functional.max_pool2d(x, window, strides, [margin.before for margin in margins], dilations)
    if window == strides and dilations == [1, 1] and margins == [(0, size - 1, 0) for size in window]:
        return functional.max_pool2d(x, window, ceil_mode=True)  # Darknet's usual pool, with no padded copy
    return functional.max_pool2d(_padded(x, margins, -torch.inf), window, strides, 0, dilations)


def average_pool(a: Mapping[str, Any], x: Tensor) -> Tensor:
    window, strides, padding_counts = a["kernel_shape"], a.get("strides", [1, 1]), bool(a.get("count_include_pad"))
    margins = _margins(a, x, window)
    if _torch_can_pad(margins, window):
        padding = [margin.before for margin in margins]
        return functional.avg_pool2d(x, window, strides, padding, count_include_pad=padding_counts)
    counted = _padded(torch.ones_like(x[:1, :1]), [m._replace(overhang=0) for m in margins], float(padding_counts))
    counted = _padded(counted, [_Margin(0, 0, margin.overhang) for margin in margins], 0.0)
    mean, share = (functional.avg_pool2d(values, window, strides) for values in (_padded(x, margins, 0.0), counted))
    return mean / share
