"""ONNX operators in torch: enough for convolutional detectors.

They run inside a CUDA graph capture, so none may wait for the device or copy from the host. `graph.support` lists the
attributes that each implements.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from yolort.graph.in_torch.resize import resize
from yolort.graph.in_torch.windows import average_pool, convolve, convolve_transposed, max_pool

Operator: TypeAlias = Callable[..., Any]  # takes the node's attributes, then its inputs

TORCH_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT8: torch.uint8,
    TensorProto.BOOL: torch.bool,
}


def _slice(
    a: Mapping[str, Any], x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None
) -> Tensor:
    for i, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        size, step = x.shape[axis], 1 if steps is None else int(steps[i])
        start, end, _ = slice(max(int(starts[i]), -size), int(ends[i]), step).indices(size)
        if step < 0:  # torch has no negative steps
            x, start, end, step = x.flip(axis), size - 1 - start, size - 1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _pad(a: Mapping[str, Any], x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Any = None) -> Tensor:
    margins, mode = [(0, 0)] * x.ndim, a.get("mode", b"constant")
    for axis, before, after in zip(
        range(x.ndim) if axes is None else axes.tolist(), *pads.view(2, -1).tolist(), strict=True
    ):
        margins[axis] = before, after
    if mode == b"constant":
        sides = [side for margin in reversed(margins) for side in margin]
        return functional.pad(x, sides, value=0 if value is None else value.item())
    for axis, (before, after) in enumerate(margins):
        if before or after:
            x = x.narrow(axis, max(-before, 0), size := x.shape[axis] + min(before, 0) + min(after, 0))
            places = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
            x = x.index_select(axis, _folded(places, size, mode))
    return x


def _folded(places: Tensor, size: int, mode: bytes) -> Tensor:
    """The places inside an axis whose values fill `places`, which may lie outside it."""
    if mode == b"wrap":
        return places % size
    if mode == b"edge" or size == 1:
        return places.clamp(0, size - 1)
    return size - 1 - (places % (2 * size - 2) - (size - 1)).abs()


def _split(a: Mapping[str, Any], x: Tensor, sizes: Tensor | None = None) -> Any:
    axis = a.get("axis", 0)
    if sizes is not None:
        return x.split(sizes.tolist(), axis)
    each = -(-x.shape[axis] // a["num_outputs"])
    return x.tensor_split([each * part for part in range(1, a["num_outputs"])], axis)


def _reshape(a: Mapping[str, Any], x: Tensor, shape: Tensor) -> Tensor:
    sides = shape.tolist()
    return x.reshape(sides if a.get("allowzero") else [side or x.shape[axis] for axis, side in enumerate(sides)])


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def reduce(a: Mapping[str, Any], x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = a.get("axes") if axes is None else axes.tolist()
        if not chosen and a.get("noop_with_empty_axes"):
            return x
        return function(x, chosen or list(range(x.ndim)), keepdim=bool(a.get("keepdims", 1)))

    return reduce


def _gather(a: Mapping[str, Any], x: Tensor, indices: Tensor) -> Tensor:
    axis = a.get("axis", 0) % x.ndim
    taken = x.index_select(axis, indices.flatten() % x.shape[axis])
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _unsqueeze(a: Mapping[str, Any], x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(axis % (x.ndim + axes.numel()) for axis in axes.flatten().tolist()):
        x = x.unsqueeze(axis)
    return x


def _clip(a: Mapping[str, Any], x: Tensor, *bounds: Tensor | None) -> Tensor:
    values = [None if bound is None else bound.item() for bound in bounds]
    return x.clamp(*values) if any(value is not None for value in values) else x


def _along(a: Mapping[str, Any], x: Tensor, values: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast along the node's axis."""
    if values.numel() == 1:
        return values.view(())
    return values.view([-1 if axis == a.get("axis", 1) % x.ndim else 1 for axis in range(x.ndim)])


def _quantise(a: Mapping[str, Any], x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    steps, kind = (x / _along(a, x, scale)).round(), torch.uint8 if zero is None else zero.dtype
    steps = steps if zero is None else steps + _along(a, x, zero)
    return steps.clamp(torch.iinfo(kind).min, torch.iinfo(kind).max).to(kind)


def _dequantise(a: Mapping[str, Any], x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    steps = x.float() if zero is None else x.float() - _along(a, x, zero)
    return (steps * _along(a, x, scale)).to(scale.dtype)


def _matmul(a: Mapping[str, Any], x: Tensor, y: Tensor) -> Tensor:
    """Never in TF32, whatever torch's global switches say. No call can turn that off, but it leaves float64 alone."""
    return (x.double() @ y.double()).float() if x.dtype == torch.float32 else x @ y


def _plain(function: Callable[..., Any]) -> Operator:
    return lambda a, *inputs: function(*inputs)


OPERATORS: dict[str, Operator] = {
    "Add": _plain(operator.add),
    "AveragePool": average_pool,
    "BatchNormalization": lambda a, x, scale, shift, mean, variance: functional.batch_norm(
        x, mean, variance, scale, shift, eps=a.get("epsilon", 1e-5)
    ),
    "Cast": lambda a, x: x.to(TORCH_TYPES[a["to"]]),
    "Clip": _clip,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "DequantizeLinear": _dequantise,
    "Div": lambda a, x, y: x.div(y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Exp": _plain(torch.exp),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Gather": _gather,
    "GlobalAveragePool": lambda a, x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda a, x: (x * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda a, x: x,
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a.get("alpha", 0.01)),
    "MatMul": _matmul,
    "MaxPool": max_pool,
    "Mish": _plain(functional.mish),
    "Mul": _plain(operator.mul),
    "Neg": _plain(torch.neg),
    "PRelu": lambda a, x, slope: torch.where(x < 0, x * slope, x),
    "Pad": _pad,
    "Pow": lambda a, x, exponent: x.pow(exponent).to(x.dtype),
    "QuantizeLinear": _quantise,
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": _plain(torch.relu),
    "Reshape": _reshape,
    "Resize": resize,
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")], dtype=torch.int64, device="cpu"),
    "Sigmoid": _plain(torch.sigmoid),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a.get("axis", -1)),
    "Softplus": _plain(functional.softplus),
    "Split": _split,
    "Sqrt": _plain(torch.sqrt),
    "Squeeze": lambda a, x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Sub": _plain(operator.sub),
    "Tanh": _plain(torch.tanh),
    "Transpose": lambda a, x: x.permute(a.get("perm", tuple(reversed(range(x.ndim))))),
    "Unsqueeze": _unsqueeze,
}
