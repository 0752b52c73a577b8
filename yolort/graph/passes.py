"""Rewriting ONNX graphs."""

import copy
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolort.core.heads import TAIL_INPUT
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


def tail_of(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes with which a network decodes its own boxes. Most networks end at their heads, and have none."""
    tail, values = [], set[str]()
    for node in graph.node:
        if any(name in values or name.startswith(TAIL_INPUT) for name in node.input):
            tail.append(node)
            values.update(filter(None, node.output))
    return tail


def with_precision(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """A graph whose own types give the precision, as TensorRT's strong typing wants.

    fp16 graphs take and give fp16. bf16 graphs cast from and to float32, which is what the kernels read.
    A tail that decodes boxes stays in float32, and so does its output.
    """
    if precision not in _TYPES:
        return model
    (kind, dtype), result = _TYPES[precision], onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    tail = tail_of(graph)
    in_tail = {name for node in tail for name in node.output}
    body = [node for node in graph.node if in_tail.isdisjoint(node.output)]
    in_float32 = {name for node in body if node.op_type == "Resize" for name in node.input[1:]}
    in_float32 |= {name for node in tail for name in node.input}
    for tensor in *graph.initializer, *(a.t for node in body for a in node.attribute if a.HasField("t")):
        if tensor.data_type == TensorProto.FLOAT and tensor.name not in in_float32:
            with np.errstate(over="ignore"):  # an infinity fails verification, which says more
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    for attribute in (a for node in body if node.op_type == "Cast" for a in node.attribute):
        attribute.i = kind if (attribute.name, attribute.i) == ("to", TensorProto.FLOAT) else attribute.i
    outputs = [output for output in graph.output if output.name not in in_tail]
    widened = [name for node in body for name in node.output if name.startswith(TAIL_INPUT)]
    if precision == "fp16":
        for value in *graph.input, *outputs:
            value.type.tensor_type.elem_type = kind
    else:
        rename(graph, {INPUT: f"{INPUT}.bf16"})
        body.insert(0, helper.make_node("Cast", [INPUT], [f"{INPUT}.bf16"], to=kind))
        widened += [output.name for output in outputs]
    narrow = {name: f"{precision}.{name}" for name in widened}
    for node in body:
        node.input[:], node.output[:] = (
            [narrow.get(name, name) for name in names] for names in (node.input, node.output)
        )
    casts = [helper.make_node("Cast", [narrow[name]], [name], to=TensorProto.FLOAT) for name in widened]
    nodes = copy.deepcopy([*body, *casts, *tail])
    graph.ClearField("node")
    graph.node.extend(nodes)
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
