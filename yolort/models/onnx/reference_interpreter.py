"""The file's own network, run node by node in float32 by onnx.reference and `operators`."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from yolort.common.errors import YolortError
from yolort.core.preprocessing import GREY_WEIGHTS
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


class ReferenceInterpreter:
    """A file's network. `trace` must be called before anything is run.

    Attributes:
        dense: the nodes that depend on the pixels and come before any NMS, top-k or other selection of boxes.
        selecting: the selections, and all that follows them.
        constants: the weights, and whatever is computed from them and from shapes.
    """

    def __init__(self, model: onnx.ModelProto, image: str, batch: int, channels: int = 3) -> None:
        self.image = image
        self.batch = batch
        self.channels = channels
        self.outputs = [output.name for output in model.graph.output]
        self.opset = max((one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0)
        self.nodes = needed(model.graph.node, self.outputs)
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.constants = dict(self._weights)
        self._stated_shapes: Mapping[str, tuple[int, ...]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dense: list[NodeProto] = []
        self.selecting: list[NodeProto] = []
        self._pixels = {image}
        self._selected: set[str] = set()
        for node in self.nodes:
            operands = inputs_of(node)[: _OPERANDS.get(node.op_type)]
            reads_pixels = not self._pixels.isdisjoint(operands)
            if not self._selected.isdisjoint(inputs_of(node)) or (reads_pixels and selects(node)):
                self.selecting.append(node)
                self._selected.update(filter(None, node.output))
            elif reads_pixels:
                self.dense.append(node)
                self._pixels.update(filter(None, node.output))

    def batched(self, image: np.ndarray) -> Values:
        """A file with a fixed batch gets that many copies of the image, and a grey model gets it in grey."""
        if self.channels == 1:
            image = np.tensordot(np.array([GREY_WEIGHTS], np.float32), image, 1)
        return {self.image: np.broadcast_to(image, (self.batch, *image.shape))}

    def trace(self, image: np.ndarray) -> None:
        """Run everything before the selections once, to learn every shape and every constant."""
        self.shapes[self.image] = self.batch, self.channels, *image.shape[1:]
        nodes = [node for node in self.nodes if self._selected.isdisjoint(node.output)]
        for name, value in self._steps(nodes, self.batched(image), None):
            self.shapes[name] = value.shape
            if name not in self._pixels:
                self.constants[name] = value

    def for_another_size(self, shapes: Mapping[str, tuple[int, ...]]) -> "ReferenceInterpreter":
        """A static file's Reshape and Resize nodes state its own size. Those that `shapes` names take that shape."""
        other = copy.copy(self)
        other.constants = self._weights
        other._stated_shapes = shapes
        return other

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
                outputs = [self._rounded_product(node, inputs, rounding)]
            elif self._stated_shapes and node.op_type in ("Reshape", "Resize") and node.output[0] in self._pixels:
                outputs = self._with_stated_shape(node, inputs)
            else:
                outputs = self._apply(node, inputs)
            for name, value in zip(filter(None, node.output), outputs, strict=False):
                values[name] = value
                yield name, value
            for name in inputs:
                if last_reader[name] is node:
                    del values[name]

    def _rounded_product(self, node: NodeProto, inputs: dict[str, np.ndarray], rounding: Rounding) -> np.ndarray:
        inputs = {name: _rounded(value, rounding) for name, value in inputs.items()}
        (result,) = self._apply(node, inputs)
        if rounding.narrow_sums and node.op_type == "Conv" and result.ndim == 4:
            weights, *bias = (inputs[name] for name in node.input[1:] if name)
            sums = result - bias[0][:, None, None] if bias else result
            result = result + rounding.sum_error_gain(weights[0].size) * (_rounded(sums, rounding) - sums)
        return _rounded(result, rounding)

    def _with_stated_shape(self, node: NodeProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        does_nothing = self.shapes[node.input[0]] == self.shapes[node.output[0]]
        shape = inputs[node.input[0]].shape if does_nothing else self._stated_shapes.get(node.output[0])
        name = [*node.input, "", "", ""][1 if node.op_type == "Reshape" else 3]
        if shape and name and inputs[name].size == len(shape):
            inputs = inputs | {name: np.array(shape)}
        return self._apply(node, inputs)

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
