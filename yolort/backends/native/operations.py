"""From the lowered graph to the operations that the CPU kernels have. Tensors are still known by name."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolort._C import Activation
from yolort.common.errors import YolortError
from yolort.graph.lowering import FUSED, NO_STEP, Graph, Node, Step, activation_of, repeats_pixels

_KEEP_ORDER = {one.value for one in (Activation.LINEAR, Activation.LEAKY, Activation.RELU6, Activation.LOGISTIC)}
_POINTWISE = {"rows": 1, "columns": 1, "stride": 1, "dilation": 1, "top": 0, "left": 0}
_WIDEST_WINDOW = 64


class UnsupportedError(YolortError):
    """The graph has something that the kernels lack."""


@dataclass(eq=False)
class Operation:
    """One of network.h's, or a "concat" or a "slice", which become views or copies."""

    kind: str
    inputs: list[str]  # the input, and any residual
    output: str
    fields: dict[str, Any] = field(default_factory=dict)


def _need(condition: object, node: Node, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"{'Conv' if node.kind == FUSED else node.kind} {what}")


def _step(node: Node, step: Step) -> Step:
    _need(0 <= step[1] <= 1, node, f"with a slope of {step[1]}")
    return step


def _window(node: Node, rows: int, columns: int) -> dict[str, int]:
    a = node.attributes
    strides, dilations, pads = a.get("strides", [1, 1]), a.get("dilations", [1, 1]), a.get("pads", [0] * 4)
    _need(a.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID"), node, "with auto_pad")
    _need(len(set(strides)) == len(set(dilations)) == 1, node, "with unequal strides or dilations")
    _need(max(rows, columns, *strides, *dilations, *pads) <= _WIDEST_WINDOW, node, "with so wide a window")
    return {
        "rows": rows,
        "columns": columns,
        "stride": strides[0],
        "dilation": dilations[0],
        "top": pads[0],
        "left": pads[1],
    }


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.operations = graph, list[Operation]()
        self._absorbed: list[Node] = []
        # Values that are the image times a gain plus a shift, for each channel.
        self._images = {graph.input: (np.ones(3), np.zeros(3))}
        for node in graph.nodes:
            if node not in self._absorbed:
                read = getattr(self, f"_read_{node.kind.lower()}", None)
                _need(read, node, "nodes")
                assert read
                read(node)
        made = set(self._images)
        for operation in self.operations:
            reads_image = operation.kind == "convolution" and "gain" in operation.fields
            if not all(name in made and (name not in self._images or reads_image) for name in operation.inputs):
                raise UnsupportedError(f"a constant or the image as the input of {operation.kind}")
            made.add(operation.output)
            if len(shape := graph.shapes.get(operation.output, ())) != 4 or not all(shape[1:]):
                raise UnsupportedError("a tensor that is not an image of fixed size")
        if not made.difference(self._images).issuperset(graph.outputs):
            raise UnsupportedError("a head that no layer computes")

    def _add(self, kind: str, inputs: list[str], output: str, **fields: Any) -> None:
        self.operations.append(Operation(kind, inputs, output, fields))

    def _constant(self, node: Node, index: int, absent: Any = None) -> Any:
        if index >= len(node.inputs) or not node.inputs[index]:
            return absent
        _need(node.inputs[index] in self.graph.constants, node, "with an input that is not constant")
        return self.graph.constants[node.inputs[index]]

    def _read_fused(self, node: Node) -> None:
        source, _, _, residual = node.inputs
        weights, groups = self._constant(node, 1), node.attributes.get("group", 1)
        window, before = _window(node, *weights.shape[2:]), _step(node, node.attributes["before"])
        fields: dict[str, Any] = {"after": _step(node, node.attributes["after"])}
        described = {"window": window, "weights": weights, "bias": self._constant(node, 2), "step": before}
        if groups == 1:
            if source in self._images:
                _need(
                    window["dilation"] == 1 and window["stride"] <= 2 and not residual,
                    node,
                    "of this kind on the image",
                )
                fields["gain"], fields["shift"] = (values.tolist() for values in self._images[source])
            self._add(
                "convolution", [source, residual] if residual else [source], node.outputs[0], filter=described, **fields
            )
            return
        _need(weights.shape[:2] == (groups, 1), node, "with groups")
        fits = weights.shape[2:] in ((3, 3), (5, 5)) and window["stride"] <= 2 and window["dilation"] == 1
        _need(fits, node, "that is depthwise, and not 3x3 or 5x5 of stride 1 or 2")
        output = f"{node.outputs[0]} before its residual" if residual else node.outputs[0]
        self._add("convolution", [source], output, depthwise=described)
        if residual:
            self.graph.shapes[output] = self.graph.shapes[node.outputs[0]]
            self._add("add", [output, residual], node.outputs[0], **fields)

    def _read_maxpool(self, node: Node) -> None:
        window = _window(node, *node.attributes["kernel_shape"])
        _need(window["dilation"] == 1, node, "with dilation")
        sides = (self.graph.shapes.get(name, ())[2:] for name in (node.inputs[0], node.outputs[0]))
        for before, after, pad, size in zip(*sides, ("top", "left"), ("rows", "columns"), strict=False):
            last = (after - 1) * window["stride"] - window[pad]
            _need(window[pad] < window[size] and last < before, node, "with a window that is all padding")
        self._add("max_pool", node.inputs, node.outputs[0], window=window)

    def _read_resize(self, node: Node) -> None:
        a, (before, after) = (
            node.attributes,
            (self.graph.shapes.get(name, ()) for name in (node.inputs[0], *node.outputs)),
        )
        _need(len(before) == len(after) == 4 and all(before[1:]), node, "of no fixed size")
        scale, scales = after[2] // before[2], self._constant(node, 2, np.empty(0))
        whole = after[1:] == (before[1], before[2] * scale, before[3] * scale) and (scales == scales.round()).all()
        _need(repeats_pixels(a) and whole and 1 <= scale <= _WIDEST_WINDOW, node, "other than repeating pixels")
        self._add("upsample", node.inputs[:1], node.outputs[0], window={"stride": scale})

    def _read_add(self, node: Node) -> None:
        if node.inputs[0] in self._images:
            return self._scale_image(node)
        _need(len({self.graph.shapes.get(name, ())[1:] for name in node.inputs}) == 1, node, "that broadcasts")
        after, absorbed = activation_of(self.graph, node.outputs[0])
        self._absorbed += absorbed
        return self._add("add", node.inputs, [node, *absorbed][-1].outputs[0], after=_step(node, after))

    def _scale_image(self, node: Node) -> None:
        _need(node.inputs[0] in self._images, node, "nodes")
        value = self._constant(node, 1)
        _need(value.size == 1 or value.shape in ((3, 1, 1), (1, 3, 1, 1)), node, "by pixel")
        (gain, shift), value = self._images[node.inputs[0]], value.astype(float).ravel()
        self._images[node.outputs[0]] = {
            "Add": lambda: (gain, shift + value),
            "Sub": lambda: (gain, shift - value),
            "Mul": lambda: (gain * value, shift * value),
            "Div": lambda: (gain / value, shift / value),
        }[node.kind]()

    _read_sub = _read_mul = _read_div = _scale_image

    def _read_identity(self, node: Node) -> None:
        self._add("slice", node.inputs, node.outputs[0], start=0)

    def _read_concat(self, node: Node) -> None:
        _need(node.attributes["axis"] in (1, -3), node, "of other than channels")
        self._add("concat", node.inputs, node.outputs[0])

    def _read_split(self, node: Node) -> None:
        _need(node.attributes.get("axis", 0) in (1, -3), node, "of other than channels")
        start = 0
        for output in node.outputs:
            self._add("slice", node.inputs[:1], output, start=start)
            start += self.graph.shapes.get(output, (0, 0))[1]

    def _read_slice(self, node: Node) -> None:
        starts, axes, steps = (np.ravel(self._constant(node, *how)).tolist() for how in ((1, 0), (3, 0), (4, 1)))
        _need(axes in ([1], [-3]) and steps == [1] and starts[0] >= 0, node, "of other than a run of channels")
        self._add("slice", node.inputs[:1], node.outputs[0], start=starts[0])

    def _read_reshape(self, node: Node) -> None:
        """Reshape, Transpose and Reshape, as Darknet's reorg and a channel shuffle are written."""
        chain = [node]
        while len(chain) < 3 and len(readers := self.graph.only_readers(chain[-1].outputs[0])) == 1:
            chain += readers
        _need([one.kind for one in chain] == ["Reshape", "Transpose", "Reshape"], node, "nodes")
        view, order = self._constant(node, 1).tolist(), chain[1].attributes.get("perm", [1])
        before, after = (self.graph.shapes.get(name, ())[1:] for name in (node.inputs[0], chain[2].outputs[0]))
        by_image = all(side > 0 for side in view[1:]) and np.prod(view[1:]) == np.prod(before) == np.prod(after)
        _need(by_image and order[0] == 0, node, "across images")
        self._absorbed += chain
        self._add("gather", node.inputs[:1], chain[2].outputs[0], view=[1, *view[1:]], order=order)


def _fuse(first: Operation, second: Operation, shapes: dict[str, tuple[int, ...]]) -> Operation | None:
    """One operation for two, where the second alone reads the first."""
    if first.kind != "convolution" or len(first.inputs) > 1 or "pool" in first.fields:
        return None
    if "filter" not in first.fields:
        follows = second.kind == "convolution" and second.fields.keys() == {"filter", "after"}
        if (
            follows
            and second.fields["filter"]["window"] == _POINTWISE
            and shapes[first.output][2:] == shapes[second.output][2:]
        ):
            return Operation(
                "convolution", first.inputs + second.inputs[1:], second.output, first.fields | second.fields
            )
        return None
    described = first.fields["filter"]
    halves = second.kind == "max_pool" and second.fields["window"] == _POINTWISE | {
        "rows": 2,
        "columns": 2,
        "stride": 2,
    }
    exactly = shapes[first.output][2:] == tuple(2 * side for side in shapes[second.output][2:])
    winograd = [described["window"][name] for name in ("rows", "columns", "stride", "dilation")] == [3, 3, 1, 1]
    keeps_order = described["step"][0] in _KEEP_ORDER and first.fields["after"] == NO_STEP
    if halves and exactly and keeps_order and (winograd or "gain" in first.fields):
        return Operation("convolution", first.inputs, second.output, first.fields | {"pool": True})
    return None


def operations_of(graph: Graph) -> list[Operation]:
    """Raises UnsupportedError unless the kernels can compute the whole graph."""
    operations = _Reader(graph).operations
    for first in list(operations):
        readers = [other for other in operations if first.output in other.inputs]
        alone = first in operations and first.output not in graph.outputs and len(readers) == 1
        if alone and first.output not in readers[0].inputs[1:] and (fused := _fuse(first, readers[0], graph.shapes)):
            operations[operations.index(readers[0])] = fused
            operations.remove(first)
    return operations
