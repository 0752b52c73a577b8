"""Explicit Q/DQ nodes around convolutions: the ranges, the rewrite, and what each layer costs in accuracy."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx import numpy_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch import Tensor

from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.in_torch.operators import OPERATORS
from yolort.graph.in_torch.windows import convolve
from yolort.graph.precision import tail_of
from yolort.graph.writer import GraphWriter
from yolort.ops import reference
from yolort.ops.reference.boxes import box_iou

_OPSET, _IR_VERSION = 19, 9  # the first with fp16 scales
_SAMPLES = 4096  # of each tensor of each image


class QuantisationConfig(NamedTuple):
    """What a runtime's integer convolutions take."""

    symmetric: bool  # activations are int8 about zero, not uint8 with a zero point
    largest_weight: int


class Grid(NamedTuple):
    """value = (integer - zero) * scale."""

    scale: float
    zero: int

    def fake_quantise(self, x: Tensor, config: QuantisationConfig) -> Tensor:
        low = -128 if config.symmetric else 0
        return (x / self.scale).round().clamp(low - self.zero, low + 255 - self.zero) * self.scale


def _half_exact(scale: Any) -> np.ndarray:
    """Rounded up to a number that fp16 holds, so that the graph means the same at either precision."""
    return np.nextafter(np.asarray(scale, np.float16), np.float16(np.inf)).astype(np.float32)


def _best_grid(values: Tensor, low: float, high: float, config: QuantisationConfig) -> Grid:
    """Clips the range by as much as gives the least squared error."""
    grids = []
    for share in np.geomspace(1, 0.15, 24):
        if config.symmetric:
            grids.append(Grid(float(_half_exact(max(-low, high) * share / 127)), 0))
        else:
            scale = float(_half_exact((high - low) * share / 255))
            grids.append(Grid(scale, min(round(-low * share / scale), 255)))
    return min(grids, key=lambda grid: float((grid.fake_quantise(values, config) - values).square().sum()))


def _integer_weights(weight: np.ndarray, config: QuantisationConfig) -> tuple[np.ndarray, np.ndarray]:
    scale = _half_exact(np.abs(weight).max((1, 2, 3)) / config.largest_weight)
    return np.round(weight / scale[:, None, None, None]).astype(np.int8), scale


class Quantiser:
    """Layers are the graph's convolutions with constant weights, outside any tail, each known by its output's name."""

    def __init__(self, model: onnx.ModelProto, config: QuantisationConfig, device: torch.device | str = "cpu") -> None:
        self._model, self._config, self._device = model, config, device
        self._interpreter = TorchInterpreter(model, device)
        convolutions = [
            n for n in self._interpreter.nodes if n.kind == "Conv" and n.inputs[1] in self._interpreter.constants
        ]
        in_tail = {node.outputs[0].name for node in tail_of(ir.from_proto(model).graph)}
        convolutions = [node for node in convolutions if node.outputs[0] not in in_tail]
        self.layers = [node.outputs[0] for node in convolutions]
        self._grids: dict[str, Grid] = {}  # by the name of the tensor that is quantised
        for node in convolutions:
            node.attributes |= {"layer": node.outputs[0], "source": node.inputs[0]}

    @torch.no_grad()
    def calibrate(self, inputs: Iterable[Tensor]) -> None:
        generator = torch.Generator().manual_seed(0)
        samples: dict[str, list[Tensor]] = {}
        extremes: dict[str, list[float]] = {}

        def watch(a: Mapping[str, Any], x: Tensor, *rest: Tensor) -> Tensor:
            if "source" in a:
                picked = torch.randint(x.numel(), (_SAMPLES,), generator=generator).to(x.device)
                samples.setdefault(a["source"], []).append(x.flatten()[picked].cpu())
                extremes.setdefault(a["source"], [0.0]).extend(map(float, x.aminmax()))
            return convolve(a, x, *rest)

        for images in inputs:
            self._interpreter.run(images.to(self._device), OPERATORS | {"Conv": watch})
        for name, values in samples.items():
            self._grids[name] = _best_grid(torch.cat(values), min(extremes[name]), max(extremes[name]), self._config)

    @torch.no_grad()
    def sensitivities(self, images: Tensor, spec: Spec, layers: Iterable[str]) -> dict[str, float]:
        """How far scores and boxes move when just that layer is quantised."""

        def decoded(layer: str) -> tuple[Tensor, Tensor]:
            def with_one_quantised(a: Mapping[str, Any], x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
                if a.get("layer") == layer:
                    integers, scale = _integer_weights(weight.numpy(force=True), self._config)
                    weight = torch.from_numpy(integers * scale[:, None, None, None]).to(weight)
                    x = self._grids[a["source"]].fake_quantise(x, self._config)
                return convolve(a, x, weight, *bias)

            heads = self._interpreter.run(images.to(self._device), OPERATORS | {"Conv": with_one_quantised})
            return reference.decode(heads, spec, Settings(0.0, tree_subset=bool(spec.tree)))

        boxes, scores = decoded("")
        errors = {}
        for layer in layers:
            moved_boxes, moved_scores = decoded(layer)
            drift = (1 - box_iou(boxes, moved_boxes).nan_to_num(0)) * scores.amax(-1)
            errors[layer] = float((moved_scores - scores).square().sum() + drift.square().sum())
        return errors

    def quantised(self, layers: Collection[str]) -> onnx.ModelProto:
        """The graph with these layers in int8 and the rest in float."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.opset_import[0].version, model.ir_version = _OPSET, _IR_VERSION
        model.graph.ClearField("node")
        write = GraphWriter(model.graph, "q")
        weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        dequantised: dict[str, str] = {}
        for original in self._model.graph.node:
            inputs = list(original.input)
            if original.output[0] in layers:
                if inputs[0] not in dequantised:
                    grid = self._grids[inputs[0]]
                    scale = write.constant(grid.scale)
                    zero = np.array(grid.zero, np.int8 if self._config.symmetric else np.uint8)
                    rounded = write.QuantizeLinear(inputs[0], scale, zero)
                    dequantised[inputs[0]] = write.DequantizeLinear(rounded, scale, zero)
                integers, scales = _integer_weights(numpy_helper.to_array(weights[inputs[1]]), self._config)
                zeros = np.zeros(len(scales), np.int8)
                inputs[:2] = dequantised[inputs[0]], write.DequantizeLinear(integers, scales, zeros, axis=0)
            elif original.op_type == "Add" and self._config.symmetric:
                # TensorRT keeps a residual block in int8 only if the skip is quantised too.
                inputs = [dequantised.get(name, name) for name in inputs]
            model.graph.node.append(original)
            model.graph.node[-1].input[:] = inputs
        return ir.to_proto(RemoveUnusedNodesPass()(ir.from_proto(model)).model)
