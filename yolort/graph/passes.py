"""Rewriting ONNX graphs."""

import copy
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolort.graph.writer import INPUT

_TYPES = {"fp16": (TensorProto.FLOAT16, np.float16), "bf16": (TensorProto.BFLOAT16, ml_dtypes.bfloat16)}


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename values wherever they are made or read."""
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)


def drop_unused(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def with_precision(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """A graph whose own types give the precision, as TensorRT's strong typing wants.

    fp16 graphs take and give fp16. bf16 graphs cast from and to float32, which is what the kernels read.
    """
    if precision not in _TYPES:
        return model
    (kind, dtype), result = _TYPES[precision], onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in scales:
            with np.errstate(over="ignore"):  # an infinity fails verification, which says more
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    for attribute in (a for node in graph.node if node.op_type == "Cast" for a in node.attribute):
        attribute.i = kind if (attribute.name, attribute.i) == ("to", TensorProto.FLOAT) else attribute.i
    if precision == "fp16":
        for value in *graph.input, *graph.output:
            value.type.tensor_type.elem_type = kind
        return result
    rename(graph, {value.name: f"{value.name}.bf16" for value in (*graph.input, *graph.output)})
    graph.node.insert(0, helper.make_node("Cast", [INPUT], [f"{INPUT}.bf16"], to=kind))
    graph.node.extend(
        helper.make_node("Cast", [f"{o.name}.bf16"], [o.name], to=TensorProto.FLOAT) for o in graph.output
    )
    return result


def spelled_out(model: onnx.ModelProto) -> onnx.ModelProto:
    """Mish and HardSwish as their parts. TensorRT's parser refuses them in bf16, but not the parts."""
    gates: dict[str, list[tuple[str, dict[str, Any]]]] = {
        "Mish": [("Softplus", {}), ("Tanh", {})],
        "HardSwish": [("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5})],
    }
    if not any(node.op_type in gates for node in model.graph.node):
        return model
    result = copy.deepcopy(model)
    result.graph.ClearField("node")
    for node in model.graph.node:
        if node.op_type not in gates:
            result.graph.node.append(node)
            continue
        gate = node.input[0]
        for kind, attributes in gates[node.op_type]:
            result.graph.node.append(helper.make_node(kind, [gate], [gate := f"{node.output[0]}.{kind}"], **attributes))
        result.graph.node.append(helper.make_node("Mul", [node.input[0], gate], node.output, node.name))
    return result
