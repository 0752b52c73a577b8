"""Freeing a canonical graph from the batch and the input size that its file was exported for."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from yolort.graph.nodes import attributes, constant, insert_before, rewrite, shape_of
from yolort.graph.writer import OPSET

_RESHAPES = "Reshape", "Flatten", "Squeeze"
# Shapes are inferred again for an input this many times as high and as wide. A side that grows by the product of the
# two counts pixels.
_HIGHER, _WIDER = 2, 3


class _Growth(NamedTuple):
    shape: tuple[int, ...]
    factors: tuple[int, ...]  # by which each side grows


class FreeSize(NamedTuple):
    """How the shapes of a graph that does not depend on its input's size follow that size."""

    size: tuple[int, int]  # the graph's own
    stride: int  # the largest
    growths: dict[str, _Growth]

    def shapes(self, size: tuple[int, int]) -> dict[str, tuple[int, ...]] | None:
        """Each value's shape at another width and height. None if they are not multiples of what the graph needs."""
        ratios = {1: 1, _WIDER: size[0] / self.size[0], _HIGHER: size[1] / self.size[1]}
        ratios[_HIGHER * _WIDER] = ratios[_HIGHER] * ratios[_WIDER]
        shapes = {}
        for name, (shape, factors) in self.growths.items():
            sides = [side * ratios[factor] for side, factor in zip(shape, factors, strict=True)]
            if any(abs(side - round(side)) > 1e-6 for side in sides):
                return None
            shapes[name] = tuple(map(round, sides))
        return shapes


def free_size(graph: ir.Graph) -> FreeSize | None:
    """None for a graph that depends on its input's size, as one with a table of positions does."""
    batch, channels, height, width = shape_of(graph.inputs[0])
    grids = {shape_of(node.outputs[0])[2:] for node in graph if node.op_type == "Conv"}
    grown: dict[Any, tuple[int, ...]] = {graph.inputs[0]: (batch, channels, _HIGHER * height, _WIDER * width)}
    for node in graph:
        shapes = _reshaped(node, grown, grids) if node.op_type in _RESHAPES else _inferred(node, grown)
        if not all(shapes):
            return None
        grown.update(zip(node.outputs, shapes, strict=True))
    growths = {}
    for value, shape in grown.items():
        factors = np.divide(shape, shape_of(value) or math.nan)
        if np.isin(factors, [1, _HIGHER, _WIDER, _HIGHER * _WIDER]).all():
            growths[str(value.name)] = _Growth(shape_of(value), tuple(map(int, factors)))
    maps = {name: growth.shape for name, growth in growths.items() if growth.factors == (1, 1, _HIGHER, _WIDER)}
    if not all(value.name in maps for value in graph.outputs):
        return None
    strides = [height // math.gcd(height, shape[2]) for shape in maps.values()]
    strides += [width // math.gcd(width, shape[3]) for shape in maps.values()]
    return FreeSize((width, height), math.lcm(*strides), growths)


def _inferred(node: ir.Node, grown: Mapping[ir.Value, tuple[int, ...]]) -> list[tuple[int, ...]]:
    inputs = {str(value.name): value for value in node.inputs if value is not None}
    types = {
        name: onnx.helper.make_tensor_type_proto(int(value.dtype or 0), grown.get(value, shape_of(value)))
        for name, value in inputs.items()
    }
    data = {
        name: ir.to_proto(one.const_value)
        for name, one in inputs.items()
        if one.const_value and one.const_value.size < 99
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, OPSET), ir.to_proto(node), types, data
        )
        return [
            tuple(side.dim_value for side in found[str(value.name)].tensor_type.shape.dim) for value in node.outputs
        ]
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, KeyError):
        return [()]


def _reshaped(
    node: ir.Node, grown: Mapping[ir.Value | None, tuple[int, ...]], grids: set[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """A reshape may flatten the grid, cut it into areas along the batch, or restore it. It may not split a side."""
    before = shape_of(node.inputs[0])
    after = list(shape_of(node.outputs[0]))
    growing = [axis for axis, side in enumerate(before) if grown[node.inputs[0]][axis] != side]
    if not growing:
        return [tuple(after)]
    inner = math.prod(before[growing[-1] + 1 :])
    last = next((axis for axis in range(len(after)) if math.prod(after[axis + 1 :]) == inner), 0)
    if not last or math.prod(grown[node.inputs[0]]) != _HIGHER * _WIDER * math.prod(before):
        return [()]
    if last == 1 or after[last] == math.prod(before[axis] for axis in growing):
        after[last] *= _HIGHER * _WIDER
    elif tuple(after[last - 1 : last + 1]) in grids:
        after[last - 1] *= _HIGHER
        after[last] *= _WIDER
    else:
        return [()]
    return [tuple(after)]


def free_batch(graph: ir.Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Rewrite the nodes that fix the number of images. Each reshape gets its entry of `shapes`, if it has one."""
    batch = shape_of(graph.inputs[0])[0]
    batch_axes: dict[ir.Value | None, int] = {graph.inputs[0]: 0}
    for node in list(graph):
        x = next((value for value in node.inputs if value in batch_axes), None)
        before = shape_of(x)
        after = shape_of(node.outputs[0])
        axis = batch_axes.get(x, 0) if len(before) == len(after) else 0
        if node.op_type in _RESHAPES and before and after:
            outer = math.prod(before[: batch_axes[x]])
            axis = next((axis for axis in range(len(after)) if math.prod(after[:axis]) == outer), 0)
            sides = shapes.get(str(node.outputs[0].name), after)
            rewrite(node, "Reshape", x, [*sides[:axis], -1, *sides[axis + 1 :]])
        elif node.op_type == "Transpose" and after:
            axis = list(attributes(node).get("perm", range(len(after))[::-1])).index(axis)
        elif node.op_type == "Expand" and before and len(before) == len(after):
            sides = shapes.get(str(node.outputs[0].name), after)
            rewrite(node, "Expand", x, np.where(np.equal(before, after), 1, sides))
        elif node.op_type in ("Add", "Concat", "Div", "Mul", "Pow", "Sub"):
            rewrite(
                node, node.op_type, *(_for_any_batch(node, one, x, batch) for one in node.inputs), **attributes(node)
            )
        batch_axes.update(dict.fromkeys(node.outputs, axis))


def _for_any_batch(node: ir.Node, value: ir.Value | None, x: ir.Value | None, batch: int) -> object:
    """A constant that the file repeats for each image is kept once. For a Concat, it is broadcast to `x`'s batch."""
    array = constant(value)
    if array is None or not array.size or array.ndim != len(shape_of(node.outputs[0])) or array.ndim < 2:
        return value
    if len(array) == batch and (array == array[0]).all():
        array = array[:1]
    axis = attributes(node).get("axis", 0) % array.ndim
    if not axis:
        return array
    zeros = insert_before(node, "Mul", insert_before(node, "Slice", x, [0], [1], [axis]), array.dtype.type(0))
    return insert_before(node, "Add", zeros, array)
