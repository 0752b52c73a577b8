"""Rewrites a Network into the operations that the CPU kernels have, and fuses those that they run as one."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from yolort import _C
from yolort.backends.views import Copy
from yolort.core.heads import map_heads
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network

_KEEP_ORDER = "linear", "leaky", "relu6", "logistic", "hard_sigmoid"  # a larger input never gives a smaller output


@dataclass(frozen=True, eq=False)
class FusedConvolution(ops.Operation):
    """A depthwise convolution, a dense one, or the first and then a 1x1 second. A second input is its residual."""

    depthwise: ops.Convolution | None = None
    dense: ops.Convolution | None = None
    pool: bool = False  # it ends with the largest of each 2x2 pixels
    gain: tuple[float, ...] = (1.0, 1.0, 1.0)  # these two are applied to the image, and not to its padding
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)
    gate: int = -1  # the tensor of scores that says where it is needed; once scheduled, its buffer. See sparse.py
    in_regions: bool = False  # it is needed only inside the boxes that were found
    reach: int = 0  # how many pixels around a passing score, or a box, it is needed


def for_kernels(network: Network, size: tuple[int, int]) -> Network:
    """The same network, with only convolutions that a kernel has, and with a tensor of its own for each head."""
    network = _upsampled_late(network, network.shapes(size))
    rewriter = _Rewriter(network)
    for output, operation in network.operations.items():
        rewriter.add(output, operation)
    heads = map_heads(rewriter.as_head, network.heads)
    return Network(rewriter.operations, heads).pruned()


def _upsampled_late(network: Network, shapes: dict[int, ops.Shape]) -> Network:
    """A 1x1 convolution of an upsampled tensor and another one multiplies the first before it is upsampled."""
    operations: dict[int, ops.Operation] = {}
    numbers = itertools.count(max(shapes) + 1)
    for output, operation in network.operations.items():
        joining = network.operations.get(operation.inputs[0])
        upsampling = network.operations.get(joining.inputs[0]) if isinstance(joining, ops.Concat) else None
        if joining and len(joining.inputs) == 2 and isinstance(upsampling, ops.Upsample) and _is_plain_1x1(operation):
            assert isinstance(operation, ops.Convolution)
            parts = np.split(operation.weights, [shapes[upsampling.inputs[0]].channels], axis=1)
            coarse_weights, fine_weights = map(np.ascontiguousarray, parts)
            coarse = next(numbers)
            upsampled = next(numbers)
            operations[coarse] = ops.Convolution(upsampling.inputs, coarse_weights, 0 * operation.bias, ops.Window())
            operations[upsampled] = replace(upsampling, inputs=(coarse,))
            inputs = joining.inputs[1], upsampled
            operation = ops.Convolution(inputs, fine_weights, operation.bias, ops.Window(), after=operation.activation)
        operations[output] = operation
    return replace(network, operations=operations).pruned()


def _is_plain_1x1(operation: ops.Operation) -> bool:
    if not isinstance(operation, ops.Convolution):
        return False
    return operation.window == ops.Window() and len(operation.inputs) == operation.groups == 1


def fused(network: Network, sizes: list[tuple[int, int]]) -> Network:
    """`network` is from `for_kernels`. The result holds at these input sizes, and between them at multiples of both."""
    operations = dict(network.operations)
    for output, operation in network.operations.items():
        if isinstance(operation, ops.Convolution):
            is_dense = operation.groups == 1
            operations[output] = FusedConvolution(operation.inputs, *((None, operation) if is_dense else (operation,)))
    shapes = list(map(network.shapes, sizes))
    return replace(network, operations=operations).fused(functools.partial(_fuse_pair, shapes))


def _fuse_pair(
    shapes: list[dict[int, ops.Shape]], first: ops.Operation, tensor: int, second: ops.Operation
) -> ops.Operation | None:
    if isinstance(first, ops.Scale) and first.inputs == (IMAGE,) and isinstance(second, FusedConvolution):
        return replace(second, inputs=first.inputs, gain=tuple(first.weights), shift=tuple(first.bias))
    if not isinstance(first, FusedConvolution) or len(first.inputs) > 1 or first.pool or second.inputs[0] != tensor:
        return None
    if not first.dense:
        if isinstance(second, FusedConvolution) and second.dense and second.dense.window == ops.Window():
            return replace(second, inputs=first.inputs + second.inputs[1:], depthwise=first.depthwise)
        return None
    halves = isinstance(second, ops.Pool) and not second.average and second.window[:6] == (2, 2, 2, 1, 0, 0)
    if not halves or first.dense.activation.kind not in _KEEP_ORDER:
        return None
    has_kernel = first.dense.window[:4] == (3, 3, 1, 1) or first.inputs == (IMAGE,)
    is_even = all(side % 2 == 0 for by_tensor in shapes for side in by_tensor[tensor][1:])
    return replace(first, pool=True) if has_kernel and is_even else None


def _can_read_image(operation: ops.Operation) -> bool:
    if not isinstance(operation, ops.Convolution):
        return False
    return len(operation.inputs) == operation.groups == operation.window.dilation == 1 and operation.window.stride <= 2


def _has_depthwise_kernel(convolution: ops.Convolution) -> bool:
    rows, columns, stride, dilation = convolution.window[:4]
    is_depthwise = convolution.weights.shape[:2] == (convolution.groups, 1)
    return is_depthwise and rows == columns in (3, 5, 7) and stride <= 2 and dilation == 1


class _Rewriter:
    def __init__(self, network: Network) -> None:
        self.operations: dict[int, ops.Operation] = {}
        self._readers = network.reader_counts()
        self._last = max(network.operations, default=IMAGE)
        # Only the first layer reads the image, and it can scale it. Other readers get a copy in the arena.
        identity = np.eye(3, dtype=np.float32)[..., None, None]
        self._image = self._emit(ops.Convolution((IMAGE,), identity, np.zeros(3, np.float32), ops.Window()))
        first_layers = {one.inputs[0] for one in network.operations.values() if _can_read_image(one)}
        self._scalings = {tensor for tensor in first_layers if self._readers[tensor] == 1}

    def _emit(self, operation: ops.Operation) -> int:
        self._last += 1
        self.operations[self._last] = operation
        return self._last

    def add(self, output: int, operation: ops.Operation) -> None:
        is_folded = isinstance(operation, ops.Scale) and operation.activation == ops.LINEAR and output in self._scalings
        if not (_can_read_image(operation) or is_folded):
            inputs = tuple(self._image if tensor == IMAGE else tensor for tensor in operation.inputs)
            operation = replace(operation, inputs=inputs)
        if isinstance(operation, ops.Convolution) and operation.groups > 1:
            alone = replace(operation, inputs=operation.inputs[:1], after=ops.LINEAR)
            grouped = alone if _has_depthwise_kernel(alone) else self._in_bundles(alone)
            residual = operation.inputs[1:]
            operation = ops.Add((self._emit(grouped), *residual), operation.after) if residual else grouped
        self.operations[output] = operation

    def _in_bundles(self, convolution: ops.Convolution) -> ops.Concat:
        """Groups that together fill whole blocks of channels are one dense convolution, with zeros between them."""
        groups = np.split(convolution.weights, convolution.groups)
        outputs, inputs, *window = groups[0].shape
        bundle = _C.CHANNEL_BLOCK // math.gcd(_C.CHANNEL_BLOCK, inputs, outputs)
        parts = []
        for start in range(0, len(groups), bundle):
            end = min(start + bundle, len(groups))
            weights = np.zeros((end - start, outputs, end - start, inputs, *window), np.float32)
            for index, group in enumerate(groups[start:end]):
                weights[index, :, index] = group
            source = self._emit(ops.Select(convolution.inputs, tuple(range(start * inputs, end * inputs))))
            bias = convolution.bias[start * outputs : end * outputs]
            weights = weights.reshape(len(bias), -1, *window)
            parts.append(self._emit(replace(convolution, inputs=(source,), weights=weights, bias=bias, groups=1)))
        return ops.Concat(tuple(parts))

    def as_head(self, tensor: int) -> int:
        """A dense convolution that only a head reads writes it itself, in float32. Anything else is copied there."""
        maker = self.operations.get(tensor)
        if isinstance(maker, ops.Convolution) and maker.groups == 1 and self._readers[tensor] == 1:
            return tensor
        return self._emit(Copy((self._image if tensor == IMAGE else tensor,)))
