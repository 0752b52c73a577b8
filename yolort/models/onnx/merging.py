"""Merging nodes that exporters leave apart."""

import numpy as np
from onnx import NodeProto, helper

from yolort.models.onnx.nodes import attributes, needed, producers
from yolort.models.onnx.plain import Plain


def merge(plain: Plain) -> None:
    readers, made_by = plain.reader_counts(), producers(plain.nodes)
    for node in plain.nodes:
        sources = [made_by[name] for name in node.input if name in made_by]
        if node.op_type == "Mul":
            _mish(node, made_by)
        if len(sources) == 1 and readers[sources[0].output[0]] == 1:
            if _has_weights(plain, sources[0]):
                _fold_into_convolution(plain, sources[0], node)
            elif _has_weights(plain, node) and sources[0].op_type == "Concat":
                _focus(plain, sources[0], node, made_by)
    plain.nodes = needed(plain.nodes, plain.ends)


def _has_weights(plain: Plain, node: NodeProto) -> bool:
    is_convolution = node.op_type == "Conv" and len(plain.shapes[node.output[0]]) == 4
    return is_convolution and all(name in plain.constants for name in node.input[1:] if name)


def _mish(product: NodeProto, made_by: dict[str, NodeProto]) -> None:
    """x * tanh(softplus(x))."""
    for x, gate in product.input, product.input[::-1]:
        tanh = made_by.get(gate)
        softplus = made_by.get(tanh.input[0]) if tanh and tanh.op_type == "Tanh" else None
        if softplus and softplus.op_type == "Softplus" and softplus.input[0] == x:
            product.CopyFrom(helper.make_node("Mish", [x], product.output))
            return


def _fold_into_convolution(plain: Plain, convolution: NodeProto, node: NodeProto) -> None:
    """A batch norm, or a sum or product with one number a channel, becomes the convolution that it follows."""
    weight = plain.constants[convolution.input[1]]
    others = [plain.constants[name].astype(np.float64) for name in node.input if name in plain.constants]
    if not others:
        return
    if node.op_type == "BatchNormalization" and len(others) == 4:
        scale = others[0] / np.sqrt(others[3] + attributes(node).get("epsilon", 1e-5))
        shift = others[1] - others[2] * scale
    elif node.op_type in ("Add", "Mul") and others[0].shape in ((len(weight), 1, 1), (1, len(weight), 1, 1)):
        neutral = np.zeros(len(weight))
        scale, shift = (others[0].ravel(), neutral) if node.op_type == "Mul" else (neutral + 1, others[0].ravel())
    else:
        return
    bias = plain.constants.get([*convolution.input, ""][2], 0)
    folded = [
        plain.constant(one.astype(np.float32)) for one in (weight * scale[:, None, None, None], bias * scale + shift)
    ]
    node.CopyFrom(helper.make_node("Conv", [convolution.input[0], *folded], node.output, **attributes(convolution)))


def _every_other_pixel(plain: Plain, name: str, made_by: dict[str, NodeProto]) -> tuple[str, int, int] | None:
    """The x, row and column for which a value is x[:, :, row::2, column::2]."""
    starts: dict[int, int] = {}
    while len(starts) < 2:
        node = made_by.get(name)
        if not node or node.op_type != "Slice" or not all(one in plain.constants for one in node.input[1:]):
            return None
        name = node.input[0]
        for start, end, axis, step in zip(*(plain.constants[one].tolist() for one in node.input[1:]), strict=True):
            side = plain.shapes[name][axis]
            if axis not in (2, 3) or axis in starts or step != 2 or start not in (0, 1) or side % 2:
                return None
            if len(range(side)[start:end:step]) != side // 2:
                return None
            starts[axis] = start
    return name, starts[2], starts[3]


def _focus(plain: Plain, concat: NodeProto, convolution: NodeProto, made_by: dict[str, NodeProto]) -> None:
    """YOLOv5's and YOLOX's stem stacks the four pixels of each 2x2 block. That is a kernel of twice the size."""
    a, weight = attributes(convolution), plain.constants[convolution.input[1]]
    parts = [part for name in concat.input if (part := _every_other_pixel(plain, name, made_by))]
    is_plain = a.get("group", 1) == 1 and a.get("strides", [1, 1]) == a.get("dilations", [1, 1]) == [1, 1]
    if not is_plain or a.get("auto_pad", b"NOTSET") != b"NOTSET" or attributes(concat)["axis"] != 1:
        return
    if len(parts) != len(concat.input) or len({source for source, _, _ in parts}) != 1:
        return
    filters, channels, rows, columns = weight.shape
    doubled = np.zeros((filters, channels // len(parts), 2 * rows, 2 * columns), np.float32)
    for (_, row, column), share in zip(parts, np.split(weight, len(parts), 1), strict=True):
        doubled[:, :, row::2, column::2] += share
    inputs, pads = [parts[0][0], plain.constant(doubled), *convolution.input[2:]], a.get("pads", [0, 0, 0, 0])
    window = {"kernel_shape": doubled.shape[2:], "strides": [2, 2], "pads": [2 * pad for pad in pads]}
    convolution.CopyFrom(helper.make_node("Conv", inputs, convolution.output, **window))
