"""A Darknet network as ONNX, layer by layer, with batch norm folded in double precision."""

from typing import Any

import numpy as np
import onnx

from yolort.core.preprocessing import GREY_WEIGHTS
from yolort.graph.passes import REPEAT
from yolort.graph.writer import INPUT, GraphWriter, batched, empty_model, head_name
from yolort.models.darknet import layers
from yolort.models.darknet.layers import Shape
from yolort.models.darknet.network import Darknet


def _activate(write: GraphWriter, x: str, activation: str) -> str:
    match activation:
        case "linear":
            return x
        case "leaky":
            return write.LeakyRelu(x, alpha=layers.LEAKY_SLOPE)
        case "relu6":
            return write.Clip(x, 0.0, 6.0)
        case "swish":
            return write.Mul(x, write.Sigmoid(x))
    return write.node({"logistic": "Sigmoid", "relu": "Relu", "mish": "Mish"}[activation], x)


def _convolution(write: GraphWriter, layer: layers.Weighted, x: str) -> str:
    conv, norm = layer.conv, layer.norm
    weight: Any = conv.weight.double()
    bias: Any = conv.bias
    if norm and norm.running_var is not None and norm.running_mean is not None:
        scale = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
        weight, bias = weight * scale[:, None, None, None], norm.bias.double() - norm.running_mean.double() * scale
    geometry = {"kernel_shape": conv.kernel_size, "strides": conv.stride, "dilations": conv.dilation}
    x = write.Conv(
        x, weight.numpy(force=True), bias.numpy(force=True), pads=conv.padding * 2, group=conv.groups, **geometry
    )
    return _activate(write, x, layer.activation)


def _aligned(write: GraphWriter, x: str, source: Shape, shape: Shape) -> str:
    """See `Shortcut.aligned`."""
    if source == shape:
        return x
    skip, spread = max(source.height // shape.height, 1), max(shape.height // source.height, 1)
    ends = [shape.channels, shape.height * skip, shape.width * skip]
    x = write.Slice(x, [0, 0, 0], ends, [1, 2, 3], [1, skip, skip])
    channels, height, width = map(min, source, shape)
    if spread > 1:
        x = write.Pad(write.Reshape(x, [-1, channels, height, 1, width, 1]), [0] * 9 + [spread - 1, 0, spread - 1])
        x = write.Reshape(x, [-1, channels, height := height * spread, width := width * spread])
    margins = [shape.channels - channels, shape.height - height, shape.width - width]
    return write.Pad(x, [0] * 5 + margins) if any(margins) else x


def _layer(write: GraphWriter, layer: layers.Layer, inputs: list[str], shapes: list[Shape]) -> str:
    x = inputs[0]
    match layer:
        case layers.Weighted():
            return _convolution(write, layer, x)
        case layers.Pool():
            kind = "MaxPool" if layer.section.kind == "maxpool" else "AveragePool"
            pads = [layer.before] * 2 + [layer.after] * 2
            return write.node(kind, x, kernel_shape=[layer.size] * 2, strides=layer.strides, pads=pads)
        case layers.GlobalPool():
            return write.GlobalAveragePool(x)
        case layers.Route():
            if layer.groups > 1:
                sizes = [shape.channels // layer.groups for shape in shapes]
                inputs = [
                    write.Slice(name, [layer.group * size], [(layer.group + 1) * size], [1])
                    for name, size in zip(inputs, sizes, strict=True)
                ]
            return write.Concat(*inputs, axis=1) if len(inputs) > 1 else inputs[0]
        case layers.Shortcut():
            for index, scale in enumerate(layer.scales(*shapes)):
                term = _aligned(write, inputs[index], shapes[index], shapes[0])
                term = term if scale is None else write.Mul(term, scale.numpy(force=True))
                x = write.Add(x, term) if index else term
            return _activate(write, x, layer.activation)
        case layers.Product():
            return _activate(write, write.Mul(*inputs), layer.activation)
        case layers.Upsample(stride=stride, scale=factor):
            if stride > 0:
                x = write.Resize(x, "", [1.0, 1.0, stride, stride], **REPEAT)
            else:
                x, factor = write.AveragePool(x, kernel_shape=[-stride] * 2, strides=[-stride] * 2), factor * stride**2
            return x if factor == 1 else write.Mul(x, float(factor))
        case layers.Reorg():
            view, order = layer.recipe(shapes[0])
            return write.Reshape(write.Transpose(write.Reshape(x, view), perm=order), [-1, *layer.shape(shapes[0])])
    return x


def darknet_to_onnx(network: Darknet, size: tuple[int, int]) -> onnx.ModelProto:
    model, shapes = empty_model(size), network.shapes(size)
    write = GraphWriter(model.graph, "v")
    names = {-1: INPUT if network.channels == 3 else write.Conv(INPUT, np.reshape(GREY_WEIGHTS, (1, 3, 1, 1)))}
    for index, (layer, sources) in enumerate(zip(network.steps, network.sources, strict=True)):
        names[index] = _layer(write, layer, [names[source] for source in sources], [shapes[s] for s in sources])
    for number, index in enumerate(network.outputs):
        model.graph.output.append(batched(write.Identity(names[index], output=head_name(number)), shapes[index]))
    return model
