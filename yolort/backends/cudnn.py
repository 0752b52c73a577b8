"""The cuda backend's network: cuDNN convolutions, channels-last, each followed by one fused epilogue."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from yolort import _C
from yolort.backends.cuda_graph.engine import Step
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.core.plan import Plan
from yolort.graph.in_torch.operators import OPERATORS
from yolort.graph.in_torch.program import Program
from yolort.graph.in_torch.windows import convolve
from yolort.graph.lowering import FUSED, Graph, Node, lower, read_graph
from yolort.ops.device import KernelDevice, readable

_COLOURS = "colours of the input"


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _fused(
    device: KernelDevice,
    search: bool,
    a: Mapping[str, Any],
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
) -> Tensor:
    y = _channels_last(convolve(a, _channels_last(x), weight, search=search))
    with device.kernels() as kernels:
        added = None if residual is None else _channels_last(residual)
        kernels.epilogue(y, bias, a["before"], added, a["after"])
    return y


def _with_padded_input(graph: Graph) -> Graph:
    """A first convolution gets zero weights for the padding. Anything else gets the three real channels."""
    nodes, constants = [], dict(graph.constants)
    for node in graph.nodes:
        weight = constants.get(node.inputs[1]) if node.kind in ("Conv", FUSED) else None
        takes_padding = weight is not None and weight.shape[1] == 3 and len(graph.readers(node.inputs[1])) == 1
        inputs = [_COLOURS if name == graph.input else name for name in node.inputs]
        if weight is not None and takes_padding and node.inputs[0] == graph.input:
            constants[node.inputs[1]] = np.pad(weight, [(0, 0), (0, _C.INTERLEAVED_CHANNELS - 3), (0, 0), (0, 0)])
            inputs[0] = graph.input
        nodes.append(replace(node, inputs=inputs))
    if any(_COLOURS in node.inputs for node in nodes):
        nodes.insert(0, Node("Colours", [graph.input], [_COLOURS], {}))
    return replace(graph, nodes=nodes, constants=constants)


class CudnnNetwork:
    executor, interleaved = "cuDNN", True

    def __init__(self, plan: Plan, device: KernelDevice) -> None:
        model = onnx.load_model_from_string(plan.payload)
        # The epilogue has no bf16 form. The build has checked that the operators are supported.
        graph = read_graph(model) if plan.info.precision == "bf16" else lower(model, "the cuda backend")
        self.program, self._batch = Program(_with_padded_input(graph), device.torch_device), plan.info.batch
        for node in self.program.nodes:
            if node.kind in ("Conv", FUSED) and node.inputs[1] in self.program.constants:
                self.program.constants[node.inputs[1]] = _channels_last(self.program.constants[node.inputs[1]])

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> Step:
        # cuDNN's search is repeated at every start, so the batch sizes in between take its heuristics' choice.
        search = len(tensors["images"]) in (1, self._batch)
        operators: dict[str, Any] = OPERATORS | {
            "Conv": functools.partial(convolve, search=search),
            FUSED: functools.partial(_fused, stream.device, search),
            "Colours": lambda a, x: x[:, :3],
        }

        def run() -> list[Tensor]:
            with torch.autocast(
                stream.device.torch_device.type, enabled=False
            ):  # the caller's would change the precision
                return readable(self.program.run(tensors["images"], operators))

        return Step(run)

    def warmed(self) -> None:
        """cuDNN keeps what it has measured by itself."""
