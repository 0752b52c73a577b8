"""yolort's own layers on a GPU: which steps they take, and their weights. See csrc/include/yolort/window_layer.h."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from yolort import _C
from yolort.backends.views import Step, View
from yolort.core.network import operations as ops

# Measured on an H100. cuDNN is faster on a convolution that passes both limits: it fills the GPU, and is not so narrow
# that a second pass over its output costs more than the arithmetic.
MOST_WORK = 3_500_000  # multiply-adds for each multiprocessor
MOST_NARROW_WEIGHTS = 10_000


class Epilogue(NamedTuple):
    """after(before(values + bias) + residual). An output comes with the first channel that it takes of that."""

    bias: Tensor | None
    before: ops.Activation
    residual: Tensor | None
    after: ops.Activation
    outputs: Sequence[tuple[Tensor, int]]


def own_layer(step: Step, shapes: Sequence[ops.Shape], batch: int, multiprocessors: int) -> str | None:
    """The kind of layer that should compute a step in fp16, if there is one.

    Args:
        shapes: the buffers'.
        multiprocessors: those of the GPU, or 0 to leave every step to torch.
    """

    def is_in_packs(view: View) -> bool:
        return view.first % _C.PACK == view.channels % _C.PACK == shapes[view.buffer].channels % _C.PACK == 0

    largest = max(math.prod(shapes[view.buffer]) for view in (*step.inputs, step.output))
    if not multiprocessors or not all(map(is_in_packs, step.inputs)) or batch * largest > _C.MAX_LAYER_ELEMENTS:
        return None
    match operation := step.operation:
        case ops.Convolution(groups=1) if operation.weights[0, 0].size * step.inputs[0].channels <= _C.MAX_LAYER_DEPTH:
            _, rows, columns = shapes[step.output.buffer]
            work = batch * rows * columns * operation.weights.size
            return (
                "convolution"
                if work <= MOST_WORK * multiprocessors or operation.weights.size <= MOST_NARROW_WEIGHTS
                else None
            )
        case ops.Convolution() if operation.groups == step.inputs[0].channels == step.output.channels:
            return "depthwise"
        case ops.Pool(average=False):
            return "max_pool"
        case ops.Upsample():
            return "upsample"
    return None


def window_of(operation: ops.Operation) -> ops.Window:
    if isinstance(operation, ops.Upsample):
        return ops.Window(stride=operation.factor)
    assert isinstance(operation, ops.Convolution | ops.Pool)
    return operation.window


def packed_weights(layer: str, weights: Tensor) -> Tensor:
    """From [outputs, inputs / groups, rows, columns]."""
    if layer == "depthwise":
        return weights[:, 0].permute(1, 2, 0).contiguous()
    block = _C.WEIGHT_BLOCK
    matrix = weights.permute(0, 2, 3, 1).flatten(1)
    matrix = functional.pad(matrix, (0, -matrix.shape[1] % block, 0, -len(matrix) % block))
    blocks = len(matrix) // block, matrix.shape[1] // block
    # The output channels as [b, g / 2, j, g % 2], and the depths as [s, t and the pack].
    split = matrix.reshape(blocks[0], 4, 4, 2, blocks[1], block)
    return split.permute(0, 4, 2, 1, 3, 5).reshape(*blocks, 4, 8, 4, _C.PACK).contiguous()
