"""Reading and editing the nodes of an onnx_ir graph."""

import uuid
from typing import Any

import numpy as np
import onnx_ir as ir


def constant(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    """Empty unless every side is known."""
    return value.shape.numpy() if value is not None and value.shape is not None and value.shape.is_static() else ()


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def producer(value: ir.Value | None, kind: str) -> ir.Node | None:
    """The node that makes a value, if it is of this kind."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == kind else None


def only_reader(value: ir.Value) -> ir.Node | None:
    """None for an output of the graph, which cannot be fused away."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and not value.is_graph_output() else None


def _as_value(graph: Any, given: Any) -> ir.Value | None:
    if given is None or isinstance(given, ir.Value):
        return given
    array = np.asarray(given)
    tensor = ir.tensor(array.astype(np.float32) if array.dtype == np.float64 else array, name=uuid.uuid4().hex)
    value = ir.val(tensor.name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def rewrite(node: ir.Node, kind: str, *inputs: Any, **options: Any) -> None:
    """Change what a node computes, and keep its outputs. An input that is not a value becomes a constant."""
    node.op_type = kind
    node.resize_inputs(len(inputs))
    for index, given in enumerate(inputs):
        node.replace_input_with(index, _as_value(node.graph, given))
    node.attributes.clear()
    node.attributes.update((one.name, one) for one in ir.convenience.convert_attributes(options))


def insert_before(node: ir.Node, kind: str, *inputs: Any, **options: Any) -> ir.Value:
    """Add a node, and return its output."""
    added = ir.node(kind, [_as_value(node.graph, given) for given in inputs], options)
    node.prepend(added)
    return added.outputs[0]


def append(graph: ir.Graph, kind: str, *inputs: Any, **options: Any) -> ir.Value:
    """Add a last node, and return its output."""
    graph.append(ir.node(kind, [_as_value(graph, given) for given in inputs], options))
    return graph[-1].outputs[0]


def channel_affine(node: ir.Node) -> tuple[ir.Value, np.ndarray, np.ndarray] | None:
    """The x, scale and shift of a node that computes x * scale + shift, with one of each for a channel of x."""
    variables = [value for value in node.inputs if value is not None and value.const_value is None]
    if len(variables) != 1 or variables[0].shape is None or len(variables[0].shape) != 4:
        return None
    (x,) = variables
    channels = variables[0].shape[1]
    numbers = [array.astype(np.float64) for array in map(constant, node.inputs) if array is not None]
    if node.op_type == "BatchNormalization" and len(node.outputs) == 1 and x is node.inputs[0]:
        gain, offset, mean, variance = numbers
        scale = gain / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
        return x, scale, offset - mean * scale
    is_linear = node.op_type in ("Add", "Mul") or (node.op_type in ("Sub", "Div") and x is node.inputs[0])
    if not is_linear or not numbers or not isinstance(channels, int) or numbers[0].ndim > 4:
        return None
    if numbers[0].size != 1 and numbers[0].shape not in ((channels, 1, 1), (1, channels, 1, 1)):
        return None
    ones = np.ones(channels)
    number = numbers[0].ravel() * ones
    if node.op_type in ("Add", "Sub"):
        return x, ones, number if node.op_type == "Add" else -number
    return x, number if node.op_type == "Mul" else 1 / number, 0 * ones
