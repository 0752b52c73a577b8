"""From ONNX to a short list of fused operations. Every executor of yolort's own starts from this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolort._C import Activation
from yolort.graph.placement import values_on_host
from yolort.graph.support import check_supported

# A convolution with all that follows it: after(before(convolution + bias) + residual). Its inputs are the tensor, the
# weight, the bias, and the residual or "". Its attributes are Conv's, and the two `Step`s "before" and "after".
FUSED = "Fused"
Step: TypeAlias = tuple[int, float]  # an Activation's value, and the slope of a leaky one
NO_STEP: Step = Activation.LINEAR.value, 0.0


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """An ONNX graph with one input, in plain Python."""

    input: str
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shapes: dict[str, tuple[int, ...]]  # where ONNX can infer them; a side that is not fixed is 0
    on_host: set[str]  # see `placement`

    def readers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    def only_readers(self, name: str) -> list[Node]:
        """None for an output of the graph, which cannot be fused away."""
        return [] if name in self.outputs else self.readers(name)


def _node(proto: onnx.NodeProto) -> Node:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
    if proto.op_type == "Split":
        attributes.setdefault("num_outputs", len(proto.output))  # implied, before opset 18
    return Node(proto.op_type, list(proto.input), list(proto.output), attributes)


def read_graph(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]] | None = None) -> Graph:
    """Node for node."""
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs, nodes = [output.name for output in graph.output], [_node(proto) for proto in graph.node]
    return Graph(graph.input[0].name, outputs, nodes, constants, shapes or {}, values_on_host(graph))


def lower(model: onnx.ModelProto, user: str) -> Graph:
    """The fused graph. Anything that `user` would get wrong is refused by name."""
    graph = read_graph(model, check_supported(model, user))
    for node in graph.nodes:
        if node.kind == "Conv" and all(name in graph.constants for name in node.inputs[1:] if name):
            graph = _fused(graph, node)
    return graph


def activation_of(graph: Graph, name: str) -> tuple[Step, list[Node]]:
    """The activation that alone reads a value, with its nodes."""
    readers = graph.only_readers(name)
    match [node.kind for node in readers]:
        case ["LeakyRelu"]:
            return (Activation.LEAKY.value, readers[0].attributes.get("alpha", 0.01)), readers
        case ["Relu"]:
            return (Activation.LEAKY.value, 0.0), readers
        case ["Sigmoid"]:
            return (Activation.LOGISTIC.value, 0.0), readers
        case ["Mish"]:
            return (Activation.MISH.value, 0.0), readers
        case ["Clip"] if [graph.constants.get(bound) for bound in readers[0].inputs[1:]] == [0, 6]:
            return (Activation.RELU6.value, 0.0), readers
        case ["Sigmoid", "Mul"] if graph.only_readers(readers[0].outputs[0]) == readers[1:]:
            return (Activation.SWISH.value, 0.0), readers
    return NO_STEP, []


def repeats_pixels(resize: Mapping[str, Any]) -> bool:
    """Whether a Resize with these attributes only repeats each pixel, where its scales are whole numbers."""
    transform = resize.get("coordinate_transformation_mode", b"half_pixel")
    rounding = resize.get("nearest_mode", b"round_prefer_floor")
    repeats = rounding == b"floor" if transform == b"asymmetric" else b"half" in transform and b"round" in rounding
    return resize.get("mode", b"nearest") == b"nearest" and repeats


def _fused(graph: Graph, convolution: Node) -> Graph:
    """Convolution, bias, activation, residual and activation become one node, where the last of them stood."""
    source, weight, bias = [*convolution.inputs, ""][:3]
    before, absorbed = activation_of(graph, convolution.outputs[0])
    chain, residual, after = [convolution, *absorbed], "", NO_STEP
    readers = graph.only_readers(value := chain[-1].outputs[0])
    if [node.kind for node in readers] == ["Add"]:
        others = [name for name in readers[0].inputs if name != value]
        if len(others) == 1 and graph.shapes.get(value, 0) == graph.shapes.get(others[0]):
            after, absorbed = activation_of(graph, readers[0].outputs[0])
            chain, residual = [*chain, readers[0], *absorbed], others[0]
    bias_name = f"bias of {chain[-1].outputs[0]}"
    values = graph.constants[bias] if bias else np.zeros(len(graph.constants[weight]))
    attributes = convolution.attributes | {"before": before, "after": after}
    fused = Node(FUSED, [source, weight, bias_name, residual], chain[-1].outputs, attributes)
    nodes = [fused if node is chain[-1] else node for node in graph.nodes if node not in chain[:-1]]
    return replace(graph, nodes=nodes, constants=graph.constants | {bias_name: values.astype(np.float32)})
