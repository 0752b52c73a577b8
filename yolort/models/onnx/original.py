"""The file's own network, run node by node in float32 by onnx.reference and `operators`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from yolort.common.errors import YolortError
from yolort.core.reference.network import Rounding
from yolort.models.onnx.nodes import attributes, inputs_of, is_standard, needed, selects
from yolort.models.onnx.operators import OPERATORS

Values: TypeAlias = Mapping[str, np.ndarray]
_PRODUCTS = "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"
_OPERANDS = {"Shape": 0, "Size": 0, "CastLike": 1}  # the inputs whose values count, and not only their shape or type


class CannotRun(YolortError):
    """A node failed on the values that it was given."""


def _rounded(value: np.ndarray, rounding: Rounding) -> np.ndarray:
    scale = np.float32(rounding.next_scale())
    return (value * scale).astype(ml_dtypes.bfloat16).astype(np.float32) / scale


class Original:
    """A file's network. `trace` must be called before anything is run.

    Attributes:
        dense: the nodes that depend on the pixels and come before any NMS, top-k or other selection of boxes.
        selecting: the selections, and all that follows them.
        constants: the weights, and whatever is computed from them and from shapes.
    """

    def __init__(self, model: onnx.ModelProto, image: str, batch: int) -> None:
        self.image, self.batch = image, batch
        self.outputs = [output.name for output in model.graph.output]
        self.opset = max((one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0)
        self.nodes = needed(model.graph.node, self.outputs)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.types: dict[str, np.dtype] = {image: np.dtype(np.float32)}
        self.dense: list[NodeProto] = []
        self.selecting: list[NodeProto] = []
        self._pixels, selected = {image}, set[str]()
        for node in self.nodes:
            operands = inputs_of(node)[: _OPERANDS.get(node.op_type)]
            reads_pixels = not self._pixels.isdisjoint(operands)
            if not selected.isdisjoint(inputs_of(node)) or (reads_pixels and selects(node)):
                self.selecting.append(node)
                selected.update(filter(None, node.output))
            elif reads_pixels:
                self.dense.append(node)
                self._pixels.update(filter(None, node.output))
        self._selected = selected

    def batched(self, image: np.ndarray) -> Values:
        """A file with a fixed batch gets that many copies of the image."""
        return {self.image: np.broadcast_to(image, (self.batch, *image.shape))}

    def trace(self, image: np.ndarray) -> None:
        """Run everything before the selections once, to learn every shape and every constant."""
        self.shapes[self.image] = self.batch, *image.shape
        nodes = [node for node in self.nodes if self._selected.isdisjoint(node.output)]
        for name, value in self._steps(nodes, self.batched(image), None):
            self.shapes[name], self.types[name] = value.shape, value.dtype
            if name not in self._pixels:
                self.constants[name] = value

    def run(self, wanted: Collection[str], given: Values, rounding: Rounding | None = None) -> dict[str, np.ndarray]:
        """`given` may be the input, or values from the middle of the network."""
        nodes = needed(self.nodes, wanted, {*given, *self.constants})
        found = {name: value for name, value in self._steps(nodes, given, rounding) if name in wanted}
        return {name: given[name] if name in given else found[name] for name in wanted}

    def _steps(
        self, nodes: Sequence[NodeProto], given: Values, rounding: Rounding | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        values = {**self.constants, **given}
        last_reader = {name: node for node in nodes for name in inputs_of(node)}
        for node in nodes:
            inputs = {name: values[name] for name in inputs_of(node)}
            if rounding and node.op_type in _PRODUCTS:
                inputs = {name: _rounded(value, rounding) for name, value in inputs.items()}
                outputs = [_rounded(value, rounding) for value in self._apply(node, inputs)]
            else:
                outputs = self._apply(node, inputs)
            for name, value in zip(filter(None, node.output), outputs, strict=False):
                values[name] = value
                yield name, value
            for name in inputs:
                if last_reader[name] is node:
                    del values[name]

    @np.errstate(all="ignore")
    def _apply(self, node: NodeProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        if not is_standard(node):
            raise YolortError(
                f"uses {node.op_type}, which is not a standard ONNX operator. Use the file as it was exported, "
                "before another runtime optimised it."
            )
        try:
            if node.op_type in OPERATORS and not any(node.output[1:]):
                result = OPERATORS[node.op_type](attributes(node) | {"opset": self.opset}, *map(inputs.get, node.input))
                if result is not NotImplemented:
                    return [result]
            # Given a bare node, onnx.reference would ignore the opset.
            alone = helper.make_graph([node], "", list(map(helper.make_empty_tensor_value_info, inputs)), [])
            evaluator = ReferenceEvaluator(alone, opsets={node.domain: self.opset})
            return list(map(np.asarray, evaluator.run(list(filter(None, node.output)), inputs)))
        except Exception as error:  # onnx.reference reports a malformed node with any kind of exception
            cause = next(iter(str(error.__cause__ or error).strip().splitlines()), type(error).__name__)
            raise CannotRun(f"its {node.op_type} node {node.name!r} cannot be run ({cause[:200]})") from error
