"""An ONNX graph, run node by node in torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from yolort.graph.in_torch.operators import OPERATORS, Operator
from yolort.graph.placement import HOST_INPUTS, values_on_host


@dataclass
class Node:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def _node(proto: onnx.NodeProto) -> Node:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
    if proto.op_type == "Split":
        attributes.setdefault("num_outputs", len(proto.output))  # implied, before opset 18
    return Node(proto.op_type, list(proto.input), list(proto.output), attributes)


def _tensor(proto: onnx.TensorProto) -> Tensor:
    array = numpy_helper.to_array(proto)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


class TorchInterpreter:
    def __init__(self, model: onnx.ModelProto, device: torch.device | str = "cpu") -> None:
        graph = model.graph
        on_host = values_on_host(graph)
        self._input = graph.input[0].name
        self._outputs = [output.name for output in graph.output]
        self.nodes = list(map(_node, graph.node))
        self.constants: dict[str, Any] = {"": None}  # the name of an input that is left out
        for proto in graph.initializer:
            self.constants[proto.name] = _tensor(proto).to("cpu" if proto.name in on_host else device)
        for node in (node for node in self.nodes if node.outputs[0] not in on_host):
            for index, name in enumerate(node.inputs):
                if name in on_host and name in self.constants and index not in HOST_INPUTS.get(node.kind, ()):
                    node.inputs[index] = f"{name} on the device"  # a constant that is read in both places
                    self.constants[node.inputs[index]] = self.constants[name].to(device)
        self._last_reader = {name: node for node in self.nodes for name in node.inputs if name not in self._outputs}

    def run(self, images: Tensor, operators: Mapping[str, Operator] = OPERATORS) -> Sequence[Tensor]:
        """Each value is freed after its last reader, so a graph's memory is that of its widest point."""
        values = self.constants | {self._input: images}
        for node in self.nodes:
            result = operators[node.kind](node.attributes, *(values[name] for name in node.inputs))
            values.update(zip(node.outputs, [result] if isinstance(result, Tensor) else result, strict=False))
            for name in set(node.inputs):
                if name and self._last_reader.get(name) is node:
                    del values[name]
        return [values[name] for name in self._outputs]
