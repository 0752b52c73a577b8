"""Files that are already quantised. Their 8-bit weights are run as stored, on activations that are not rounded.

The file's ranges for its activations were chosen for another runtime, and one range over both boxes and scores often
destroys the scores.
"""

from collections.abc import Iterator

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from yolort.common.errors import YolortError
from yolort.graph.writer import GraphWriter
from yolort.models.onnx.nodes import attributes, needed, producers, replace_nodes

_IN_FLOAT = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_QLINEAR = "Add AveragePool Concat Conv GlobalAveragePool LeakyRelu MatMul Mul Sigmoid Softmax".split()
_PAIR = "QuantizeLinear", "DequantizeLinear"


def _is_quantised(node: NodeProto) -> bool:
    return node.op_type in (*_PAIR, *_IN_FLOAT, "DynamicQuantizeLinear", "QGemm") or node.op_type.startswith("QLinear")


def undo_quantisation(graph: onnx.GraphProto) -> bool:
    """Whether there was any."""
    if not any(map(_is_quantised, graph.node)):
        return False
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    made_by = producers(graph.node)
    for node in graph.node:
        if node.op_type == "Mul" and (layer := _float_layer(node, made_by, constants)):
            node.CopyFrom(layer[0])
            graph.initializer.append(layer[1])
    replace_nodes(graph, "unpacked ", lambda write, node: _unpack(write, node, constants))
    _remove_pairs(graph, constants)
    left = needed(graph.node, [output.name for output in graph.output])
    if kinds := sorted({node.op_type for node in left if _is_quantised(node)}):
        raise YolortError(
            f"is already quantised, with {', '.join(kinds)} nodes that yolort cannot turn back into floats. "
            "Build from the float file, with --precision int8 and --calibration."
        )
    return True


def _restored(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A decode's grid, strides and bin numbers are multiples of a half, which the quantiser took for weights."""
    halves = np.round(2 * values) / 2
    is_grid = scale.max() < 0.5 and abs(halves).max() >= 0.5 and (abs(values - halves) <= 0.51 * scale).all()
    return halves if is_grid else values


def _float_layer(
    scaling: NodeProto, made_by: dict[str, NodeProto], constants: dict[str, np.ndarray]
) -> tuple[NodeProto, onnx.TensorProto] | None:
    """The layer and weight that Mul(Cast(ConvInteger(x, w, x_zero, w_zero)), Mul(x_scale, w_scale)) stands for."""
    nothing = NodeProto(input=["", ""])
    cast, scales = (made_by.get(name, nothing) for name in scaling.input)
    if (cast.op_type, scales.op_type) != ("Cast", "Mul"):
        return None
    layer = made_by.get(cast.input[0], nothing)
    quantiser = made_by.get(layer.input[0], nothing)
    if layer.op_type not in _IN_FLOAT or quantiser.op_type != "DynamicQuantizeLinear" or len(layer.input) != 4:
        return None
    names = layer.input[1], layer.input[3], scales.input[1]
    if not all(name in constants for name in names):
        return None
    integers, zero, scale = (constants[name].astype(np.float32) for name in names)
    if layer.op_type == "ConvInteger":
        zero, scale = zero.reshape(-1, 1, 1, 1), scale.reshape(-1, 1, 1, 1)
    name = f"{scaling.output[0]} weight"
    node = helper.make_node(_IN_FLOAT[layer.op_type], [quantiser.input[0], name], scaling.output)
    node.attribute.extend(layer.attribute)
    return node, numpy_helper.from_array(_restored((integers - zero) * scale, scale), name)


def _unpack(write: GraphWriter, node: NodeProto, constants: dict[str, np.ndarray]) -> str | None:
    """A QLinear operator is the float one between dequantising and quantising. Each operand has a scale and a zero."""
    kind = node.op_type.removeprefix("QLinear")
    options = attributes(node)
    if kind == node.op_type or kind not in _QLINEAR or options.pop("channels_last", 0):
        return None
    options.pop("opset", None)
    names = list(node.input)
    bias = names.pop() if kind == "Conv" and len(names) == 9 else ""
    names += [""] * (len(names) % 3 == 1)  # the last zero may be left out
    result, operands = (names[:2], names[2:]) if kind == "Concat" else (names[-2:], names[:-2])
    axis = 0 if kind == "Conv" else -1
    inputs = [write.DequantizeLinear(*operands[at : at + 3], axis=axis) for at in range(0, len(operands), 3)]
    if bias:
        inputs.append(write.constant(constants[bias] * constants[operands[1]] * constants[operands[4]]))
    return str(write.QuantizeLinear(write.node(kind, *inputs, **options), *result))


def _remove_pairs(graph: onnx.GraphProto, constants: dict[str, np.ndarray]) -> None:
    made_by = producers(graph.node)
    body = producers(needed(graph.node, _inputs_of_layers(graph, made_by, constants)))

    def in_float(write: GraphWriter, node: NodeProto) -> str | None:
        if node.op_type not in _PAIR or not all(name in constants for name in node.input[1:] if name):
            return None
        x, scale, zero = (constants.get(name) for name in [*node.input, ""][:3])
        assert scale is not None
        zero = np.zeros((), np.uint8) if zero is None else zero
        least, most = ml_dtypes.iinfo(zero.dtype).min, ml_dtypes.iinfo(zero.dtype).max
        if x is None:
            # A quantiser drops a ReLU or ReLU6 where the range that it chose does the same.
            follows_sum = made_by.get(node.input[0], node).op_type in ("Add", "BatchNormalization", "Conv")
            if node.op_type != "QuantizeLinear" or not follows_sum or node.output[0] not in body or zero.max() != least:
                return node.input[0]
            is_relu6 = np.allclose(scale * (most - least), 6, 1e-3)
            return str(write.Clip(node.input[0], 0.0, 6.0) if is_relu6 else write.Relu(node.input[0]))
        along = [-1 if axis == attributes(node).get("axis", 1) % x.ndim else 1 for axis in range(x.ndim)]
        scale, zero = (array.astype(np.float32).reshape(along) for array in (scale, zero))
        if node.op_type == "QuantizeLinear":
            constants[node.output[0]] = (np.round(x / scale) + zero).clip(least, most)
            return write.constant(constants[node.output[0]])
        return write.constant(_restored((x.astype(np.float32) - zero) * scale, scale))

    replace_nodes(graph, "dequantised ", in_float)


def _inputs_of_layers(
    graph: onnx.GraphProto, made_by: dict[str, NodeProto], constants: dict[str, np.ndarray]
) -> Iterator[str]:
    """Of the convolutions with more than one filter. One with a single filter may be a decode's sum over bins."""
    for node in graph.node:
        if node.op_type == "Conv":
            weights = node.input[1]
            while weights not in constants and weights in made_by and made_by[weights].input:
                weights = made_by[weights].input[0]
            if len(constants.get(weights, ())) != 1:
                yield node.input[0]
