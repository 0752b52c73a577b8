"""Undoing two edits that are made to a file after its export: ONNX Runtime's fusions, and a resize of the input."""

import itertools

import numpy as np
import onnx
from onnx import NodeProto, helper

from yolort.graph.writer import GraphWriter
from yolort.models.onnx.nodes import attributes, replace_nodes
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter


def undo_fusions(graph: onnx.GraphProto) -> None:
    if any(node.domain == "com.microsoft" for node in graph.node):
        replace_nodes(graph, "unfused ", _unfused)


def _unfused(write: GraphWriter, node: NodeProto) -> str | None:
    a = attributes(node)
    if node.op_type == "QuickGelu":
        x = node.input[0]
        alpha = a.get("alpha", 1.702)
        return str(write.Mul(x, write.Sigmoid(x if alpha == 1 else write.Mul(x, alpha))))
    if node.op_type == "FusedMatMul" and not (a.get("transBatchA") or a.get("transBatchB")):
        left, right = ("ji" if a.get("transA") else "ij"), ("kj" if a.get("transB") else "jk")
        if (left, right) == ("ij", "jk"):
            return str(write.Mul(write.MatMul(*node.input), a.get("alpha", 1.0)))
        return str(write.Mul(write.Einsum(*node.input, equation=f"...{left},...{right}->...ik"), a.get("alpha", 1.0)))
    if node.op_type != "FusedConv":
        return None
    activation = a.pop("activation", b"Identity").decode()
    parameters = a.pop("activation_params", [])
    y = write.Conv(*node.input[:3], **a)
    if any(node.input[3:]):
        y = write.Add(y, node.input[3])
    if activation == "Clip":
        return str(write.Clip(y, *parameters))
    return write.node(activation, y, **dict(zip(("alpha", "beta"), parameters, strict=False)))


def inner_resize(interpreter: ReferenceInterpreter) -> NodeProto | None:
    """The node with which a file stretches any image to one size."""
    stem = itertools.takewhile(lambda node: node.op_type != "Conv", interpreter.dense)
    resize = next((node for node in stem if node.op_type == "Resize"), None)
    if resize is None or interpreter.shapes[resize.input[0]] != interpreter.shapes[interpreter.image]:
        return None
    name = resize.output[0]
    other_image = interpreter.batched(np.zeros((3, 37, 91), np.float32))
    other_shape = interpreter.for_another_size({}).run([name], other_image)[name].shape
    return resize if other_shape == interpreter.shapes[name] else None


def remove_resize(model: onnx.ModelProto, interpreter: ReferenceInterpreter, resize: NodeProto) -> None:
    """The file then takes the size that the node gave."""
    image = next(value for value in model.graph.input if value.name == interpreter.image)
    for side, length in zip(image.type.tensor_type.shape.dim, interpreter.shapes[resize.output[0]], strict=True):
        side.dim_value = length
    resize.CopyFrom(helper.make_node("Identity", resize.input[:1], resize.output))
