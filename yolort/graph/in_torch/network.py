"""A Network's operations in torch, for the cuda backend and for training."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from yolort.core.network import operations as ops
from yolort.graph.in_torch import windows
from yolort.graph.network_to_onnx import window_attributes


def activated(x: Tensor, activation: ops.Activation) -> Tensor:
    match activation.kind:
        case "linear":
            return x
        case "leaky":
            return functional.leaky_relu(x, activation.slope)
        case "hard_sigmoid":
            return (x * activation.slope + 0.5).clamp(0, 1)
    functions = {"logistic": "sigmoid", "swish": "silu", "hard_swish": "hardswish"}
    return getattr(functional, functions.get(activation.kind, activation.kind))(x)


def pooled(operation: ops.Pool | ops.GlobalPool, x: Tensor) -> Tensor:
    if isinstance(operation, ops.GlobalPool):
        return (torch.mean if operation.average else torch.amax)(x, (2, 3), keepdim=True)
    options = window_attributes(operation.window) | {"count_include_pad": operation.counts_padding}
    return (windows.average_pool if operation.average else windows.max_pool)(options, x)


def attended(operation: ops.Attention, inputs: Sequence[Tensor]) -> Tensor:
    batch, _, rows, columns = inputs[0].shape
    by_area = batch * operation.areas, rows * columns // operation.areas, operation.heads, -1
    queries, keys, values = (one.permute(0, 2, 3, 1).reshape(by_area).transpose(1, 2) for one in inputs)
    result = functional.scaled_dot_product_attention(queries, keys, values, scale=operation.scale)
    return result.transpose(1, 2).reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)
