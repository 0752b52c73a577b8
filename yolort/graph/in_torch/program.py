"""A graph, ready to run in torch."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolort.graph.in_torch.operators import OPERATORS, Operator
from yolort.graph.lowering import Graph
from yolort.graph.placement import HOST_INPUTS


def _tensor(array: np.ndarray) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


class Program:
    def __init__(self, graph: Graph, device: torch.device | str = "cpu") -> None:
        self.input, self.outputs, on_host = graph.input, graph.outputs, graph.on_host
        self.nodes = [replace(node, inputs=list(node.inputs), attributes=dict(node.attributes)) for node in graph.nodes]
        self.constants: dict[str, Any] = {"": None}  # the name of an input that is left out
        for name, array in graph.constants.items():
            self.constants[name] = _tensor(array).to("cpu" if name in on_host else device)
        for node in (node for node in self.nodes if node.outputs[0] not in on_host):
            for index, name in enumerate(node.inputs):
                if name in on_host and name in self.constants and index not in HOST_INPUTS.get(node.kind, ()):
                    node.inputs[index] = f"{name} on the device"  # a constant that is read in both places
                    self.constants[node.inputs[index]] = self.constants[name].to(device)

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
