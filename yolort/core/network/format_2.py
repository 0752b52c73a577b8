"""The Network of a format 2 plan, whose "program" lists fused operations on fixed places in memory.

A concatenation or a slice is not in that list. It shows only as a read of channels that other operations wrote, so
the migration notes which channel of which tensor lies at each address of the first pixel.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from yolort.common import limits
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network
from yolort.core.network.permutations import numbered, operations_for
from yolort.core.network.storage import MOST_OPERATIONS
from yolort.core.spec import Spec

_IMAGE_BUFFER = -2  # the arena is -1, and a head has its own number
_ACTIVATIONS: list[ops.ActivationKind] = ["linear", "leaky", "logistic", "relu6", "swish", "mish"]
_MOST_GATHERED = 2**25  # elements


def migrate(program: dict[str, Any], payload: bytes, spec: Spec) -> Network | None:
    """`payload` is the plan's ONNX model, which holds the weights. None for a program that has no equal Network."""
    migration = _Migration(payload)
    if len(program["operations"]) > MOST_OPERATIONS or not all(map(migration.add, program["operations"])):
        return None
    heads = [
        migration.read({"buffer": number, "offset": 0, "channels": head.channels(spec.classes)})
        for number, head in enumerate(spec.heads)
    ]
    return Network(migration.operations, heads).with_branches(spec)


def _shape(view: dict[str, int]) -> ops.Shape:
    return ops.Shape(view["channels"], view["rows"], view["columns"])


def _activation(stored: list[Any] | None) -> ops.Activation:
    return ops.Activation(_ACTIVATIONS[stored[0]], stored[1]) if stored else ops.LINEAR


def _window(stored: dict[str, int], source: ops.Shape, rows: int, columns: int) -> ops.Window:
    """The padding below and to the right was not stored. It follows from the output's rows and columns."""
    window = ops.Window(**stored)
    bottom = (rows - 1) * window.stride + (window.rows - 1) * window.dilation + 1 - window.top - source.rows
    right = (columns - 1) * window.stride + (window.columns - 1) * window.dilation + 1 - window.left - source.columns
    return window._replace(bottom=max(bottom, 0), right=max(right, 0))


class _Migration:
    def __init__(self, payload: bytes) -> None:
        self.operations: dict[int, ops.Operation] = {}
        self._payload = payload
        self._channels: dict[int, int] = {}  # of each tensor
        self._memory: dict[tuple[int, int], tuple[int, int]] = {}  # the tensor and channel at a buffer's address

    def _emit(self, operation: ops.Operation) -> int:
        tensor = len(self.operations) + 1
        self.operations[tensor] = operation
        return tensor

    @staticmethod
    def _addresses(view: dict[str, int]) -> list[tuple[int, int]]:
        limits.check(view["channels"], 16 * limits.CLASSES, "a tensor's number of channels", "Build the plan again.")
        return [(view["buffer"], view["offset"] + channel) for channel in range(view["channels"])]

    def read(self, view: dict[str, int]) -> int:
        if view["buffer"] == _IMAGE_BUFFER:
            return IMAGE
        parts = []
        for tensor, run in itertools.groupby(map(self._memory.__getitem__, self._addresses(view)), lambda at: at[0]):
            channels = tuple(channel for _, channel in run)
            is_whole = channels == tuple(range(self._channels[tensor]))
            parts.append(tensor if is_whole else self._emit(ops.Select((tensor,), channels)))
        return parts[0] if len(parts) == 1 else self._emit(ops.Concat(tuple(parts)))

    def add(self, stored: dict[str, Any]) -> bool:
        """Whether the operation has an equal."""
        source = _shape(stored["input"])
        output = _shape(stored["output"])
        if stored["kind"] == "copy_channels":
            held = [self._memory[address] for address in self._addresses(stored["input"])]
            self._memory.update(zip(self._addresses(stored["output"]), held, strict=True))
            return True
        tensor = self.read(stored["input"])
        residual = (self.read(stored["residual"]),) if "residual" in stored else ()
        if stored["kind"] == "convolution":
            tensor = self._convolution(stored, tensor, residual)
        elif stored["kind"] == "max_pool":
            tensor = self._emit(ops.Pool((tensor,), _window(stored["window"], source, *output[1:])))
        elif stored["kind"] == "upsample":
            tensor = self._emit(ops.Upsample((tensor,), stored["window"]["stride"]))
        elif stored["kind"] == "add":
            tensor = self._emit(ops.Add((tensor, *residual), _activation(stored["after"])))
        else:
            if math.prod(source) > _MOST_GATHERED:
                return False
            moved = numbered(source).reshape(stored["view"]).transpose(stored["order"]).reshape(output)
            chain = operations_for(moved, source)
            if chain is None:
                return False
            for operation in chain:
                tensor = self._emit(replace(operation, inputs=(tensor,)))
        self._channels[tensor] = output.channels
        self._memory.update((address, (tensor, at)) for at, address in enumerate(self._addresses(stored["output"])))
        return True

    def _convolution(self, stored: dict[str, Any], tensor: int, residual: tuple[int, ...]) -> int:
        source = _shape(stored["input"])
        channels, rows, columns = _shape(stored["output"])
        scale = 2 if stored.get("pool") else 1
        if "gain" in stored:
            gain, shift = np.array([stored["gain"], stored["shift"]], np.float32)
            tensor = self._emit(ops.Scale((tensor,), gain, shift))
        if "depthwise" in stored:
            layer = self._filter(stored["depthwise"], source, ops.Shape(source.channels, rows, columns))
            tensor = self._emit(replace(layer, inputs=(tensor,), groups=source.channels))
            source = ops.Shape(source.channels, rows, columns)
        if "filter" in stored:
            layer = self._filter(stored["filter"], source, ops.Shape(channels, rows * scale, columns * scale))
            tensor = self._emit(replace(layer, inputs=(tensor, *residual), after=_activation(stored.get("after"))))
        return self._emit(ops.Pool((tensor,), ops.Window(2, 2, 2))) if scale == 2 else tensor

    def _filter(self, stored: dict[str, Any], source: ops.Shape, output: ops.Shape) -> ops.Convolution:
        window = _window(stored["window"], source, output.rows, output.columns)
        weights = self._floats(*stored["weights"]).reshape(output.channels, -1, window.rows, window.columns)
        bias = self._floats(*stored["bias"]) if stored["bias"] else np.zeros(output.channels, np.float32)
        return ops.Convolution((), weights, bias, window, activation=_activation(stored["step"]))

    def _floats(self, first_byte: int, count: int) -> np.ndarray:
        return np.frombuffer(self._payload, "<f4", count, first_byte)
