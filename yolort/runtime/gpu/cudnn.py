"""The cuda backend's network: cuDNN convolutions, channels-last, each followed by one fused epilogue."""

import functools
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from yolort import _C
from yolort.ops.target import Target, readable
from yolort.runtime.gpu.pipeline import Step
from yolort.runtime.gpu.queue import Queue
from yolort.runtime.onnx_ops import OPERATORS, Node, Program, check_supported, convolve
from yolort.runtime.plan import Plan

LINEAR, LEAKY, LOGISTIC, RELU6, SWISH, MISH = range(6)  # Activation in csrc/include/yolort/epilogue.h
_NONE = LINEAR, 0.0


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _fused(
    target: Target, search: bool, a: Mapping[str, Any], x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None
) -> Tensor:
    y = _channels_last(convolve(a, _channels_last(x), weight, search=search))
    with target.kernels() as kernels:
        added = None if residual is None else _channels_last(residual)
        kernels.epilogue(y, bias, a["before"], added, a["after"])
    return y


class CudnnNetwork:
    interleaved = True

    def __init__(self, plan: Plan, target: Target) -> None:
        model = onnx.load_model_from_string(plan.payload)
        check_supported(model, "the cuda backend")
        self.program, self._batch = Program(model, target.device), plan.description.batch
        values = onnx.shape_inference.infer_shapes(model).graph.value_info
        self._shapes = {value.name: [side.dim_value for side in value.type.tensor_type.shape.dim] for value in values}
        self._take_padded_input()
        for node in [node for node in self.program.nodes if node.kind == "Conv"]:
            if (weight := self.program.constants.get(node.inputs[1])) is not None:
                self.program.constants[node.inputs[1]] = _channels_last(weight)
                if weight.dtype != torch.bfloat16:  # the epilogue has no bf16 form
                    self._fuse(node, weight)

    def _take_padded_input(self) -> None:
        """A first convolution gets zero weights for the padding. Anything else gets the three real channels."""
        program, colours = self.program, "colours of the input"
        for node in program.readers(program.input):
            weight = program.constants.get(node.inputs[1]) if node.kind == "Conv" else None
            if weight is not None and weight.shape[1] == 3 and len(program.readers(node.inputs[1])) == 1:
                program.constants[node.inputs[1]] = functional.pad(weight, (0, 0, 0, 0, 0, _C.INTERLEAVED_CHANNELS - 3))
            else:
                node.inputs = [colours if name == program.input else name for name in node.inputs]
        if program.readers(colours):
            program.nodes.insert(0, Node("Colours", [program.input], [colours], {}))

    def _only_readers(self, name: str) -> list[Node]:
        return [] if name in self.program.outputs else self.program.readers(name)

    def _activation_of(self, name: str) -> tuple[tuple[int, float], list[Node]]:
        """The activation that alone reads a value, with its nodes."""
        readers = self._only_readers(name)
        match [node.kind for node in readers]:
            case ["LeakyRelu"]:
                return (LEAKY, readers[0].attributes.get("alpha", 0.01)), readers
            case ["Relu"]:
                return (LEAKY, 0.0), readers
            case ["Sigmoid"]:
                return (LOGISTIC, 0.0), readers
            case ["Mish"]:
                return (MISH, 0.0), readers
            case ["Clip"] if [self.program.constants.get(bound) for bound in readers[0].inputs[1:]] == [0, 6]:
                return (RELU6, 0.0), readers
            case ["Sigmoid", "Mul"] if self._only_readers(readers[0].outputs[0]) == readers[1:]:
                return (SWISH, 0.0), readers
        return _NONE, []

    def _fuse(self, convolution: Node, weight: Tensor) -> None:
        """Convolution, bias, activation, residual and activation become one node, where the last of them stood."""
        program = self.program
        bias = (
            program.constants.get(convolution.inputs[2])
            if len(convolution.inputs) > 2
            else weight.new_zeros(len(weight))
        )
        if bias is None:
            return
        before, absorbed = self._activation_of(convolution.outputs[0])
        chain, residual, after = [convolution, *absorbed], "", _NONE
        readers = self._only_readers(value := chain[-1].outputs[0])
        if [node.kind for node in readers] == ["Add"]:
            others = [name for name in readers[0].inputs if name != value]
            if len(others) == 1 and self._shapes.get(value, 0) == self._shapes.get(others[0]):
                after, absorbed = self._activation_of(readers[0].outputs[0])
                chain, residual = [*chain, readers[0], *absorbed], others[0]
        program.constants[bias_name := f"bias of {chain[-1].outputs[0]}"] = bias.float()
        attributes = convolution.attributes | {"before": before, "after": after}
        fused = Node("Fused", [*convolution.inputs[:2], bias_name, residual], chain[-1].outputs, attributes)
        program.nodes = [fused if node is chain[-1] else node for node in program.nodes if node not in chain[:-1]]

    def bind(self, queue: Queue, tensors: Mapping[str, Tensor]) -> Step:
        # cuDNN's search is repeated at every start, so the batch sizes in between take its heuristics' choice.
        search = len(tensors["images"]) in (1, self._batch)
        operators: dict[str, Any] = OPERATORS | {
            "Conv": functools.partial(convolve, search=search),
            "Fused": functools.partial(_fused, queue.target, search),
            "Colours": lambda a, x: x[:, :3],
        }

        def run() -> list[Tensor]:
            with torch.autocast(queue.target.device.type, enabled=False):  # the caller's would change the precision
                return readable(self.program.run(tensors["images"], operators))

        return Step(run)

    def warmed(self) -> None:
        """cuDNN keeps what it has measured by itself."""
