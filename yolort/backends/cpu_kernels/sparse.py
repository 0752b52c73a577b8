"""Computing a head's branches only where a score passes.

A head's gate is its objectness, or with none its classes. Decode reads no other branch at a cell whose gate is below
the threshold, so the convolutions that only those branches need can skip such cells. Likewise, a mask reads the
prototypes only inside its box.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from yolort.backends.cpu_kernels.fusion import FusedConvolution
from yolort.core.network.network import IMAGE, Network
from yolort.core.network.operations import Convolution, Operation, Reorg, Upsample, Window
from yolort.core.spec import Spec

_TILE_REACH = 3  # Winograd's method computes whole tiles, of up to four pixels a side


def with_split_heads(network: Network, spec: Spec) -> Network:
    """A convolution that gives a whole head becomes one for each branch."""
    operations = dict(network.operations)
    heads = list(network.heads)
    numbers = itertools.count(max(operations) + 1)
    for index, head in enumerate(spec.heads):
        whole = heads[index]
        maker = operations.get(whole) if isinstance(whole, int) else None
        if not isinstance(maker, Convolution) or maker.groups > 1 or len(maker.inputs) > 1:
            continue
        entries = head.branches(spec.classes)
        by_anchor = np.arange(len(maker.weights)).reshape(len(head.anchors), head.entries(spec.classes))
        heads[index] = branches = dict(zip(entries, numbers, strict=False))
        parts = np.split(by_anchor, np.cumsum(list(entries.values()))[:-1], axis=1)
        for tensor, channels in zip(branches.values(), map(np.ravel, parts), strict=True):
            operations[tensor] = replace(maker, weights=maker.weights[channels], bias=maker.bias[channels])
    return Network(operations, heads).pruned()


def with_gates(network: Network) -> Network:
    """For a fused network. Each gated convolution names its gate's tensor, and runs after everything else."""
    operations = dict(network.operations)
    readers = network.reader_counts()
    for head in network.heads:
        if not isinstance(head, dict):
            continue
        gate = head.get("objectness", head["classes"])
        for tensor in head.values():
            chain = {}
            reach = 0
            while tensor != gate and readers[tensor] == 1 and (radius := _radius(operations[tensor])) is not None:
                operation = operations.pop(tensor)
                assert isinstance(operation, FusedConvolution)
                chain[tensor] = replace(operation, gate=gate, reach=reach)
                tensor = operation.inputs[0]
                reach += radius
            operations.update(reversed(chain.items()))
    return replace(network, operations=operations)


def with_regions(network: Network) -> Network:
    """For a fused network whose last output is prototypes. The convolutions that only those need run last of all."""
    operations = dict(network.operations)
    readers = network.reader_counts()
    tensor = network.heads[-1]
    assert isinstance(tensor, int)
    chain: dict[int, Operation] = {}
    reach = 1  # of bilinear sampling
    while readers[tensor] == 1:
        operation = operations[tensor]
        if isinstance(operation, Upsample) or (isinstance(operation, Reorg) and operation.order == "depth_to_space"):
            chain[tensor] = operation
            reach = math.ceil(reach / operation.factor)
        elif isinstance(operation, FusedConvolution) and operation.dense and (radius := _radius(operation)) is not None:
            chain[tensor] = replace(operation, in_regions=True, reach=reach)
            reach += 0 if operation.dense.window == Window() else radius + _TILE_REACH
        else:
            break
        tensor = operations.pop(tensor).inputs[0]
    return replace(network, operations=operations | dict(reversed(chain.items())))


def _radius(operation: Operation) -> int | None:
    """How far from an output's pixel it reads. None unless it is a plain convolution that keeps its grid."""
    if not isinstance(operation, FusedConvolution) or not operation.dense or operation.depthwise or operation.pool:
        return None
    rows, columns, stride, dilation, *padding = operation.dense.window
    radius = rows // 2 * dilation
    is_centred = rows == columns and rows % 2 and stride == 1 and padding == [radius] * 4
    return radius if is_centred and len(operation.inputs) == 1 and operation.inputs[0] != IMAGE else None
