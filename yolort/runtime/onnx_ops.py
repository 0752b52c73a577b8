"""Running an ONNX graph in torch. The cuda backend and INT8 calibration run on this."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from yolort.runtime.onnx_operators import OPERATORS, Operator
from yolort.runtime.onnx_placement import HOST_INPUTS, values_on_host
from yolort.runtime.onnx_support import check_supported
from yolort.runtime.onnx_windows import convolve

__all__ = ["OPERATORS", "Node", "Program", "check_supported", "convolve"]


@dataclass(eq=False)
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


def _tensor(proto: TensorProto) -> Tensor:
    array = numpy_helper.to_array(proto)
    if proto.data_type == TensorProto.BFLOAT16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


class Program:
    """An ONNX graph with one input, ready to run in torch."""

    def __init__(self, model: onnx.ModelProto, device: torch.device | str = "cpu") -> None:
        graph = model.graph
        self.input, self.outputs = graph.input[0].name, [output.name for output in graph.output]
        self.nodes = [_node(proto) for proto in graph.node]
        on_host = values_on_host(graph)
        self.constants: dict[str, Any] = {"": None}  # the name of an input that is left out
        for proto in graph.initializer:
            self.constants[proto.name] = _tensor(proto).to("cpu" if proto.name in on_host else device)
        for node in (node for node in self.nodes if node.outputs[0] not in on_host):
            for index, name in enumerate(node.inputs):
                if name in on_host and name in self.constants and index not in HOST_INPUTS.get(node.kind, ()):
                    node.inputs[index] = f"{name} on the device"  # a constant that is read in both places
                    self.constants[node.inputs[index]] = self.constants[name].to(device)

    def readers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    @functools.cached_property
    def _last_reader(self) -> dict[str, int]:
        return {name: i for i, node in enumerate(self.nodes) for name in node.inputs if name not in self.outputs}

    def run(self, images: Tensor, operators: Mapping[str, Operator] = OPERATORS) -> Sequence[Tensor]:
        """Each value is let go after its last reader, so a graph's memory is that of the widest point."""
        values = self.constants | {self.input: images}
        for index, node in enumerate(self.nodes):
            result = operators[node.kind](node.attributes, *(values[name] for name in node.inputs))
            values.update(zip(node.outputs, [result] if isinstance(result, Tensor) else result, strict=False))
            for name in set(node.inputs):
                if name and self._last_reader.get(name) == index:
                    del values[name]
        return [values[name] for name in self.outputs]
