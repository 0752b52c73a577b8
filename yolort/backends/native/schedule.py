"""Where each tensor lies, and the program that a plan keeps for the CPU kernels.

A concatenation's parts are written straight into it, and a slice is read where it lies, wherever they start on a block
of channels. Tensors whose lives do not overlap share memory. Weights stay in the plan's ONNX bytes, where the program
points to them, so opening a plan needs no ONNX.
"""

from typing import Any

import numpy as np
import onnx

from yolort import _C
from yolort.backends.native.operations import Operation, UnsupportedError, operations_of
from yolort.common.errors import YolortError
from yolort.graph.lowering import Graph, lower

_ALIGNMENT = 64  # elements


def _padded(channels: int) -> int:
    return -(-channels // _C.CHANNEL_BLOCK) * _C.CHANNEL_BLOCK


class _Layout:
    """Turns concatenations and slices into views, or into copies where they cannot be views."""

    def __init__(self, graph: Graph, operations: list[Operation]) -> None:
        self.shapes = {name: shape[1:] for name, shape in graph.shapes.items()}
        self.inside: dict[str, tuple[str, int]] = {}  # the tensor that one is part of, and its first channel there
        self.heads = {f"head {number}": number for number in range(len(graph.outputs))}
        self.operations: list[Operation] = []
        for head, output in zip(self.heads, graph.outputs, strict=True):
            self.shapes[head] = self.shapes[output]
            operations = self._with_head(operations, output, head, graph.outputs)
        for operation in operations:
            if operation.kind == "slice":
                self._slice(operation)
            elif operation.kind == "concat":
                self._concat(operation)
            else:
                self.operations.append(operation)

    def channels(self, name: str) -> int:
        return self.shapes[name][0]

    def place(self, name: str) -> tuple[str, int]:
        """The outermost tensor that `name` is part of, and its first channel there."""
        start = 0
        while name in self.inside:
            name, offset = self.inside[name]
            start += offset
        return name, start

    def _part(self, whole: str, start: int, channels: int) -> str:
        name = f"channels {start} to {start + channels} of {whole}"
        self.shapes[name], self.inside[name] = (channels, *self.shapes[whole][1:]), (whole, start)
        return name

    def _with_head(self, operations: list[Operation], output: str, head: str, outputs: list[str]) -> list[Operation]:
        """Convolutions that only a head reads write it themselves, in float32. Anything else is copied there."""
        makers = {operation.output: operation for operation in operations}
        read = [name for operation in operations for name in operation.inputs] + outputs
        joins = makers[output].kind == "concat" and read.count(output) == 1
        parts, start = makers[output].inputs if joins else [output], 0
        result = [operation for operation in operations if not (joins and operation is makers[output])]
        for part in parts:
            target = self._part(head, start, self.channels(part))
            if "filter" in makers[part].fields and read.count(part) == 1 and part not in self.inside:
                self.inside[part] = target, 0
            else:
                result.append(Operation("copy_channels", [part], target))
            start += self.channels(part)
        return result

    def _slice(self, operation: Operation) -> None:
        source, start, channels = operation.inputs[0], operation.fields["start"], self.channels(operation.output)
        if start % _C.CHANNEL_BLOCK == 0:
            self.inside[operation.output] = source, start
        else:
            fields = {"zeros": _padded(channels) - channels}
            self.operations.append(
                Operation("copy_channels", [self._part(source, start, channels)], operation.output, fields)
            )

    def _concat(self, operation: Operation) -> None:
        whole, total = operation.output, self.channels(operation.output)
        runs: list[
            tuple[str, int, int]
        ] = []  # neighbouring parts of one tensor count as one: it, its start and its end
        for name in operation.inputs:
            root, start = self.place(name)
            joined = runs.pop()[1] if runs and runs[-1][::2] == (root, start) else start
            runs.append((root, joined, start + self.channels(name)))
        at = 0
        for root, start, end in runs:
            channels, is_last = end - start, at + end - start == total
            # Padding is written too, so only the last part may have any.
            in_blocks = at % _C.CHANNEL_BLOCK == 0 and (is_last or channels % _C.CHANNEL_BLOCK == 0)
            if in_blocks and channels == self.channels(root) and root not in self.inside:
                self.inside[root] = whole, at
            else:
                fields = {"zeros": _padded(total) - total if is_last else 0}
                source, target = self._part(root, start, channels), self._part(whole, at, channels)
                self.operations.append(Operation("copy_channels", [source], target, fields))
            at += channels


def _arena_offsets(layout: _Layout, images: set[str]) -> tuple[dict[str, int], int]:
    """Each outermost tensor's offset, and the arena's size. Each takes the lowest free place, which the cache knows."""
    lives: dict[str, tuple[int, int]] = {}
    for time, operation in enumerate(layout.operations):
        for root in (layout.place(name)[0] for name in (*operation.inputs, operation.output)):
            if root not in layout.heads and root not in images:
                lives[root] = lives.get(root, (time, time))[0], time
    spans: dict[str, tuple[int, int]] = {}
    for root, (born, _) in lives.items():
        channels, rows, columns = layout.shapes[root]
        size, offset = -(-_padded(channels) * rows * columns // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end in sorted(span for other, span in spans.items() if lives[other][1] >= born):
            if offset + size <= start:
                break
            offset = max(offset, end)
        spans[root] = offset, offset + size
    return {root: start for root, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)


class _Weights:
    """Finds arrays in the serialised model. They are nearly in the graph's order, so a search starts at the last."""

    def __init__(self, payload: bytes) -> None:
        self._payload, self._last = payload, 0

    def find(self, array: np.ndarray) -> tuple[int, int]:
        """The first byte and the number of floats."""
        wanted = array.astype("<f4").tobytes()
        if (at := self._payload.find(wanted, self._last)) < 0 and (at := self._payload.find(wanted)) < 0:
            raise UnsupportedError("weights that are not float32")
        self._last = at
        return at, array.size

    def filter(self, described: dict[str, Any]) -> dict[str, Any]:
        bias = described["bias"]
        return described | {"weights": self.find(described["weights"]), "bias": self.find(bias) if bias.any() else None}


def schedule(model: onnx.ModelProto, payload: bytes) -> dict[str, Any]:
    """The program, as JSON. `payload` is the model's bytes. Raises UnsupportedError, which names what is lacking."""
    try:
        graph = lower(model, "yolort's own kernels")
    except YolortError as error:
        raise UnsupportedError("operators that only OpenVINO has") from error
    layout, weights = _Layout(graph, operations_of(graph)), _Weights(payload)
    images = {operation.inputs[0] for operation in layout.operations if "gain" in operation.fields}
    offsets, arena = _arena_offsets(layout, images)

    def view(name: str) -> dict[str, int]:
        (root, start), (channels, rows, columns) = (
            layout.place(name),
            layout.shapes[graph.input if name in images else name],
        )
        shape = {"rows": rows, "columns": columns, "channels": channels}
        if root in images:
            return shape | {"buffer": _C.IMAGE}
        if root in layout.heads:
            return shape | {"buffer": layout.heads[root], "offset": start, "pitch": layout.channels(root)}
        return shape | {"buffer": _C.ARENA, "offset": offsets[root] + start, "pitch": _padded(layout.channels(root))}

    program = []
    for operation in layout.operations:
        names = zip(("output", "input", "residual"), [operation.output, *operation.inputs], strict=False)
        views: dict[str, Any] = {role: view(name) for role, name in names}
        filters: dict[str, Any] = {
            name: weights.filter(operation.fields[name]) for name in ("depthwise", "filter") if name in operation.fields
        }
        program.append(operation.fields | views | filters | {"kind": operation.kind})
    return {"arena": arena, "operations": program}
