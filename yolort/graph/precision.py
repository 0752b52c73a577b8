"""Giving a canonical graph the types of a precision."""

import numpy as np
import onnx
import onnx_ir as ir

from yolort.core.heads import TAIL_INPUT
from yolort.graph.nodes import insert_before, rewrite

_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
_FLOAT = ir.DataType.FLOAT


def tail_of(graph: ir.Graph) -> set[ir.Node]:
    """The nodes with which a network decodes its own boxes. Most networks end at their heads, and have none."""
    tail: set[ir.Node] = set()
    for node in graph:
        if any(value.producer() in tail or str(value.name).startswith(TAIL_INPUT) for value in node.inputs if value):
            tail.add(node)
    return tail


@np.errstate(over="ignore")  # an infinity fails verification, which says more
def with_precision(original: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """A graph whose own types give the precision, as TensorRT's strong typing wants.

    fp16 graphs take and give fp16. bf16 graphs cast from and to float32, which is what the kernels read.
    A tail that decodes boxes stays in float32, and so does its output.
    """
    if precision not in _TYPES:
        return original
    kind = _TYPES[precision]
    model = ir.from_proto(original)
    graph = model.graph
    tail = tail_of(graph)
    body = [node for node in graph if node not in tail]
    for value in graph.initializers.values():
        stays = any(node in tail or node.op_type == "Resize" for node in value.consumers())
        if value.const_value and value.dtype == _FLOAT and not stays:
            value.const_value = ir.tensor(value.const_value.numpy().astype(kind.numpy()), name=value.name)
            value.dtype = kind
    for node in body:
        for name, attribute in list(node.attributes.items()):
            if (node.op_type, name, attribute.value) == ("Cast", "to", _FLOAT):
                node.attributes[name] = ir.AttrInt64(name, kind)
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _FLOAT:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(kind.numpy())))
    heads = [value for value in graph.outputs if value.producer() not in tail]
    widened = [value for node in body for value in node.outputs if str(value.name).startswith(TAIL_INPUT)]
    if precision == "fp16":
        for value in *graph.inputs, *heads:
            value.dtype = kind
    else:
        readers = graph.inputs[0].uses()
        narrow = insert_before(graph[0], "Cast", graph.inputs[0], to=kind)
        for reader, index in readers:
            reader.replace_input_with(index, narrow)
        widened += heads
    for value in widened:
        _cast_to_float(graph, value, tail)
    return ir.to_proto(model)


def _cast_to_float(graph: ir.Graph, value: ir.Value, tail: set[ir.Node]) -> None:
    """The tail and the graph's outputs get the cast, which takes over the value's name."""
    cast = ir.node(
        "Cast", [value], {"to": _FLOAT}, outputs=[ir.Value(name=value.name, type=value.type, shape=value.shape)]
    )
    value.name = f"narrow {value.name}"
    value.type = None
    graph.insert_after(value.producer() or graph[0], cast)
    graph.outputs[:] = [cast.outputs[0] if output is value else output for output in graph.outputs]
    for reader, index in value.uses():
        if reader in tail:
            reader.replace_input_with(index, cast.outputs[0])


def spelled_out(original: onnx.ModelProto) -> onnx.ModelProto:
    """Mish and HardSwish as their parts. TensorRT's parser refuses them in bf16, but not the parts."""
    model = ir.from_proto(original)
    for node in model.graph:
        if node.op_type == "Mish":
            gate = insert_before(node, "Tanh", insert_before(node, "Softplus", node.inputs[0]))
            rewrite(node, "Mul", node.inputs[0], gate)
        elif node.op_type == "HardSwish":
            gate = insert_before(node, "HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5)
            rewrite(node, "Mul", node.inputs[0], gate)
    return ir.to_proto(model)
