"""Fusing nodes that exporters leave apart. Each function looks at one node, and rewrites it if it ends its pattern."""

import numpy as np
import onnx_ir as ir

from yolort.graph.nodes import attributes, channel_affine, constant, only_reader, producer, rewrite, shape_of


def weights_of(node: ir.Node | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights and bias of a two-dimensional Conv or ConvTranspose, if they are constants."""
    if node is None or node.op_type not in ("Conv", "ConvTranspose"):
        return None
    weights = constant(node.inputs[1])
    if weights is None or weights.ndim != 4:
        return None
    if len(node.inputs) < 3 or node.inputs[2] is None:
        channels = len(weights) if node.op_type == "Conv" else weights.shape[1] * attributes(node).get("group", 1)
        return weights, np.zeros(channels, weights.dtype)
    bias = constant(node.inputs[2])
    return None if bias is None else (weights, bias)


def fuse_mish(node: ir.Node) -> None:
    """x * tanh(softplus(x))."""
    for x, gate in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
        tanh = producer(gate, "Tanh")
        softplus = producer(tanh.inputs[0], "Softplus") if tanh else None
        if softplus and softplus.inputs[0] is x:
            return rewrite(node, "Mish", x)


def fuse_softmax(node: ir.Node) -> None:
    """e / sum(e), where e = exp(x - max(x)), as YOLO12's own repository writes it."""
    power = producer(node.inputs[0], "Exp") if node.op_type == "Div" else None
    total = producer(node.inputs[1], "ReduceSum") if power else None
    shifted = producer(power.inputs[0], "Sub") if power else None
    largest = producer(shifted.inputs[1], "ReduceMax") if shifted else None
    if not (total and shifted and largest and total.inputs[0] is node.inputs[0]):
        return
    sides = shape_of(shifted.inputs[0])
    if sides and shape_of(total.outputs[0]) == shape_of(largest.outputs[0]) == (*sides[:-1], 1):
        rewrite(node, "Softmax", shifted.inputs[0], axis=-1)


def fold_affine(node: ir.Node) -> None:
    """A batch norm, or a sum or product with one number a channel, becomes the convolution that it follows."""
    affine = channel_affine(node)
    convolution = producer(affine[0], "Conv") if affine and only_reader(affine[0]) else None
    parameters = weights_of(convolution)
    if affine and convolution and parameters:
        _, scale, shift = affine
        weights, bias = parameters
        folded = (array.astype(weights.dtype) for array in (weights * scale[:, None, None, None], bias * scale + shift))
        rewrite(node, "Conv", convolution.inputs[0], *folded, **attributes(convolution))


def fold_grey(node: ir.Node) -> None:
    """A grey model's first convolution takes over the 1x1 convolution that mixes the image's colours."""
    mixing = producer(node.inputs[0], "Conv") if node.op_type == "Conv" else None
    mix = weights_of(mixing)
    parameters = weights_of(node)
    if not (mixing and mix and parameters) or mix[0].shape != (1, 3, 1, 1) or mix[1].any():
        return
    options = attributes(mixing)
    if not any(options.get("pads", ())) and set(options.get("strides", [1])) == {1}:
        rewrite(node, "Conv", mixing.inputs[0], parameters[0] * mix[0], parameters[1], **attributes(node))


def _every_other_pixel(value: ir.Value | None) -> tuple[ir.Value | None, int, int] | None:
    """The x, row and column for which a value is x[:, :, row::2, column::2]."""
    starts: dict[int, int] = {}
    while len(starts) < 2:
        node = producer(value, "Slice")
        bounds = [array.tolist() for array in map(constant, node.inputs[1:]) if array is not None] if node else []
        if not node or len(bounds) != 4 or len(shape_of(node.inputs[0])) != 4:
            return None
        value = node.inputs[0]
        for start, end, axis, step in zip(*bounds, strict=True):
            side = shape_of(value)[axis]
            if axis % 4 not in {2, 3} - set(starts) or start not in (0, 1) or side % 2:
                return None
            if range(side)[start:end:step] != range(start, side, 2):
                return None
            starts[axis % 4] = start
    return value, starts[2], starts[3]


def fuse_focus(node: ir.Node) -> None:
    """YOLOv5's and YOLOX's stem stacks the four pixels of each 2x2 block. That is a kernel of twice the size."""
    concat = producer(node.inputs[0], "Concat") if node.op_type == "Conv" else None
    parameters = weights_of(node)
    if not concat or not parameters or attributes(concat)["axis"] not in (1, -3):
        return
    options = attributes(node)
    parts = list(filter(None, map(_every_other_pixel, concat.inputs)))
    if len(parts) != len(concat.inputs) or len({source for source, _, _ in parts}) != 1:
        return
    steps = {options.get("group", 1), *options.get("strides", ()), *options.get("dilations", ())}
    if steps != {1} or options.get("auto_pad", "NOTSET") != "NOTSET":
        return
    weights, bias = parameters
    filters, channels, rows, columns = weights.shape
    doubled = np.zeros((filters, channels // len(parts), 2 * rows, 2 * columns), weights.dtype)
    for (_, row, column), share in zip(parts, np.split(weights, len(parts), 1), strict=True):
        doubled[:, :, row::2, column::2] += share
    pads = [2 * pad for pad in options.get("pads", [0, 0, 0, 0])]
    rewrite(node, "Conv", parts[0][0], doubled, bias, kernel_shape=doubled.shape[2:], strides=[2, 2], pads=pads)
