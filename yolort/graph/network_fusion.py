"""Fewer operations for the same Network: activations, residuals and channel orders go into the convolutions."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from yolort.core.heads import tensors_of
from yolort.core.network.network import Network
from yolort.core.network.operations import LINEAR, Add, Convolution, Operation, Scale, Select


def fuse(network: Network) -> Network:
    return _order_filters(network.pruned().fused(_fuse_pair))


def _fuse_pair(first: Operation, tensor: int, second: Operation) -> Operation | None:
    if isinstance(first, Convolution) and len(first.inputs) == 1 and isinstance(second, Add):
        residual = second.inputs[second.inputs[0] == tensor]
        return replace(first, inputs=(*first.inputs, residual), after=second.activation)
    if not isinstance(second, Scale):
        return None
    if isinstance(first, Scale) and first.activation == LINEAR:
        bias = first.bias * second.weights + second.bias
        return replace(second, inputs=first.inputs, weights=first.weights * second.weights, bias=bias)
    if (second.weights != 1).any() or second.bias.any():
        return None
    if isinstance(first, Convolution) and len(first.inputs) == 2:
        return replace(first, after=second.activation) if first.after == LINEAR else None
    if isinstance(first, Convolution | Add) and first.activation == LINEAR:
        return replace(first, activation=second.activation)
    return None


def _order_filters(network: Network) -> Network:
    """A convolution that is only read through selections gives its channels in their order, so they become slices.

    So attention finds its queries, its keys and its values each in one piece.
    """
    operations = dict(network.operations)
    readers: dict[int, dict[int, Operation]] = defaultdict(dict)
    for output, operation in operations.items():
        for tensor in operation.inputs:
            readers[tensor][output] = operation
    for tensor, maker in network.operations.items():
        selects = {output: one for output, one in readers[tensor].items() if isinstance(one, Select)}
        if not isinstance(maker, Convolution) or maker.groups > 1 or len(maker.inputs) > 1:
            continue
        if len(selects) < len(readers[tensor]) or tensor in tensors_of(network.heads):
            continue
        runs = list(dict.fromkeys(select.channels for select in selects.values()))
        order = [channel for run in runs for channel in run]
        if all(select.is_slice for select in selects.values()) or len(order) > len(maker.weights):
            continue
        operations[tensor] = replace(maker, weights=maker.weights[order], bias=maker.bias[order])
        starts = dict(zip(runs, np.cumsum([0, *map(len, runs)]).tolist(), strict=False))
        for output, select in selects.items():
            start = starts[select.channels]
            operations[output] = replace(select, channels=tuple(range(start, start + len(select.channels))))
    return replace(network, operations=operations)
