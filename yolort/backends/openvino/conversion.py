"""A Network as an OpenVINO model, for a plan that has moved to a processor on which yolort's kernels cannot run."""

from typing import Any

import numpy as np

from yolort.backends.openvino.importing import import_openvino
from yolort.core.heads import tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network


def to_openvino(network: Network, size: tuple[int, int]) -> Any:
    """Its outputs are the joined heads."""
    op = import_openvino().opset13
    shapes = network.shapes(size)
    values = {IMAGE: op.parameter([1, *shapes[IMAGE]], np.float32)}
    for output, operation in network.operations.items():
        inputs = [values[tensor] for tensor in operation.inputs]
        values[output] = _node(op, operation, inputs, shapes[operation.inputs[0]], shapes[output])
    heads = [op.concat([values[tensor] for tensor in tensors_of([head])], 1) for head in network.heads]
    return import_openvino().Model(heads, [values[IMAGE]])


def _activated(op: Any, x: Any, activation: ops.Activation) -> Any:
    slope = np.float32(activation.slope)
    return {
        "linear": lambda: x,
        "leaky": lambda: op.prelu(x, slope),
        "logistic": lambda: op.sigmoid(x),
        "relu6": lambda: op.clamp(x, 0, 6),
        "swish": lambda: op.swish(x),
        "mish": lambda: op.mish(x),
        "hard_sigmoid": lambda: op.hard_sigmoid(x, slope, np.float32(0.5)),
        "hard_swish": lambda: op.hswish(x),
    }[activation.kind]()


def _node(op: Any, operation: ops.Operation, inputs: list[Any], source: ops.Shape, output: ops.Shape) -> Any:
    x = inputs[0]
    match operation:
        case ops.Convolution(weights=weights, window=window):
            filters = weights.reshape(operation.groups, -1, *weights.shape[1:])
            x = op.group_convolution(x, filters, [window.stride] * 2, window[4:6], window[6:], [window.dilation] * 2)
            x = _activated(op, op.add(x, operation.bias[:, None, None]), operation.activation)
            return _activated(op, op.add(x, inputs[1]), operation.after) if inputs[1:] else x
        case ops.Pool(window=window, average=True):
            return op.avg_pool(
                x, [window.stride] * 2, window[4:6], window[6:], window[:2], not operation.counts_padding
            )
        case ops.Pool(window=window):
            return op.max_pool(x, [window.stride] * 2, [1, 1], window[4:6], window[6:], window[:2]).output(0)
        case ops.GlobalPool():
            return (op.reduce_mean if operation.average else op.reduce_max)(x, [2, 3], True)
        case ops.Upsample():
            return op.interpolate(x, output[1:], "nearest", "sizes", axes=[2, 3])
        case ops.Add():
            return _activated(op, op.add(*inputs), operation.activation)
        case ops.Multiply():
            return op.multiply(*inputs)
        case ops.Scale():
            x = op.add(op.multiply(x, operation.weights[:, None, None]), operation.bias[:, None, None])
            return _activated(op, x, operation.activation)
        case ops.Concat():
            return op.concat(inputs, 1)
        case ops.Select():
            return op.gather(x, operation.channels, 1)
        case ops.Reorg():
            view, order = operation.permutation(source)
            return op.reshape(op.transpose(op.reshape(x, view, False), order), [1, *output], False)
    assert isinstance(operation, ops.Attention)
    by_area = [operation.heads, -1, operation.areas, source.rows * source.columns // operation.areas]
    queries, keys, values = (op.transpose(op.reshape(one, by_area, False), [0, 2, 3, 1]) for one in inputs)
    weights = op.softmax(op.multiply(op.matmul(queries, keys, False, True), np.float32(operation.scale)), 3)
    return op.reshape(op.transpose(op.matmul(weights, values, False, False), [0, 3, 1, 2]), [1, *output], False)
