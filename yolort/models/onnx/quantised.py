"""Files that are already quantised.

Dynamic quantisation stores 8-bit weights, and rounds each activation anew at run time. The weights are run here
exactly as they are stored, on activations that are not rounded. Static quantisation is refused.
"""

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.models.onnx.nodes import needed, producers

_IN_FLOAT = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_QUANTISING = "QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", *_IN_FLOAT


def undo_quantisation(graph: onnx.GraphProto) -> None:
    if not any(node.op_type in _QUANTISING for node in graph.node):
        return
    made_by, constants = producers(graph.node), {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Mul" and (layer := _float_layer(node, made_by, constants)):
            node.CopyFrom(layer[0])
            graph.initializer.append(layer[1])
    left = {node.op_type for node in needed(graph.node, [output.name for output in graph.output])}
    if kinds := sorted(left.intersection(_QUANTISING)):
        raise YolortError(
            f"is already quantised ({', '.join(kinds)}), with ranges that were chosen for another runtime. "
            "Build from the float file, with --precision int8 and --calibration."
        )
    log.warning(
        "This file is dynamically quantised. Its 8-bit weights are used as stored, but its activations are not "
        "rounded to 8 bits, so scores differ a little from those of ONNX Runtime."
    )


def _float_layer(
    scaling: NodeProto, made_by: dict[str, NodeProto], constants: dict[str, onnx.TensorProto]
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
    integers, zero, scale = (numpy_helper.to_array(constants[name]).astype(np.float32) for name in names)
    if layer.op_type == "ConvInteger":
        zero, scale = zero.reshape(-1, 1, 1, 1), scale.reshape(-1, 1, 1, 1)
    weight = (integers - zero) * scale
    bins = np.arange(weight.size, dtype=np.float32).reshape(weight.shape)
    if len(weight) == 1 and (abs(weight - bins) <= scale).all():
        weight = bins  # the numbers of a distribution's bins, which the quantiser took for weights
    name = f"{scaling.output[0]} weight"
    node = helper.make_node(_IN_FLOAT[layer.op_type], [quantiser.input[0], name], scaling.output)
    node.attribute.extend(layer.attribute)
    return node, numpy_helper.from_array(weight, name)
