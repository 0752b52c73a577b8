"""A Network as an ONNX graph, which lowers to the same Network again."""

from typing import Any

import numpy as np
import onnx

from yolort.core.heads import tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network
from yolort.graph.passes import REPEAT
from yolort.graph.writer import INPUT, GraphWriter, batched, empty_model, head_name


def network_to_onnx(network: Network, size: tuple[int, int]) -> onnx.ModelProto:
    """Each of its heads must be one tensor."""
    model = empty_model(size)
    write = GraphWriter(model.graph, "t")
    shapes = network.shapes(size)
    names = {IMAGE: INPUT}
    for output, operation in network.operations.items():
        inputs = [names[tensor] for tensor in operation.inputs]
        names[output] = _written(write, operation, inputs, shapes[operation.inputs[0]], shapes[output])
    for index, tensor in enumerate(tensors_of(network.heads)):
        write.Identity(names[tensor], output=head_name(index))
        model.graph.output.append(batched(head_name(index), shapes[tensor]))
    return model


def window_attributes(window: ops.Window) -> dict[str, Any]:
    steps = {"strides": [window.stride] * 2, "dilations": [window.dilation] * 2}
    return steps | {"kernel_shape": list(window[:2]), "pads": list(window[4:])}


def _activated(write: GraphWriter, x: str, activation: ops.Activation) -> Any:
    slope = float(activation.slope)
    return {
        "linear": lambda: x,
        "leaky": lambda: write.LeakyRelu(x, alpha=slope) if slope else write.Relu(x),
        "logistic": lambda: write.Sigmoid(x),
        "relu6": lambda: write.Clip(x, 0.0, 6.0),
        "swish": lambda: write.Mul(x, write.Sigmoid(x)),
        "mish": lambda: write.Mish(x),
        "hard_sigmoid": lambda: write.HardSigmoid(x, alpha=slope, beta=0.5),
        "hard_swish": lambda: write.HardSwish(x),
    }[activation.kind]()


def _written(
    write: GraphWriter, operation: ops.Operation, inputs: list[str], source: ops.Shape, output: ops.Shape
) -> Any:
    x = inputs[0]
    match operation:
        case ops.Convolution():
            x = write.Conv(
                x, operation.weights, operation.bias, group=operation.groups, **window_attributes(operation.window)
            )
            x = _activated(write, x, operation.activation)
            return _activated(write, write.Add(x, inputs[1]), operation.after) if inputs[1:] else x
        case ops.Pool():
            options = window_attributes(operation.window)
            del options["dilations"]
            if operation.average:
                return write.AveragePool(x, count_include_pad=int(operation.counts_padding), **options)
            return write.MaxPool(x, **options)
        case ops.GlobalPool():
            return write.GlobalAveragePool(x) if operation.average else write.GlobalMaxPool(x)
        case ops.Upsample(factor=factor):
            return write.Resize(x, "", np.array([1, 1, factor, factor], float), **REPEAT)
        case ops.Add():
            return _activated(write, write.Add(*inputs), operation.activation)
        case ops.Multiply():
            return write.Mul(*inputs)
        case ops.Scale():
            x = write.Add(write.Mul(x, operation.weights[:, None, None]), operation.bias[:, None, None])
            return _activated(write, x, operation.activation)
        case ops.Concat():
            return write.Concat(*inputs, axis=1)
        case ops.Select(channels=channels):
            if operation.is_slice:
                return write.Slice(x, [channels[0]], [channels[-1] + 1], [1])
            return write.Gather(x, channels, axis=1)
        case ops.Reorg():
            view, order = operation.permutation(source)
            return write.Reshape(write.Transpose(write.Reshape(x, view), perm=order), [-1, *output])
    assert isinstance(operation, ops.Attention)
    by_area = [0, operation.heads, -1, operation.areas, source.rows * source.columns // operation.areas]
    queries, keys, values = (
        write.Transpose(write.Reshape(one, by_area), perm=order)
        for one, order in zip(inputs, ([0, 3, 1, 4, 2], [0, 3, 1, 2, 4], [0, 3, 1, 4, 2]), strict=True)
    )
    weights = write.Softmax(write.Mul(write.MatMul(queries, keys), float(operation.scale)), axis=-1)
    return write.Reshape(write.Transpose(write.MatMul(weights, values), perm=[0, 2, 4, 1, 3]), [-1, *output])
