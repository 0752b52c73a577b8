"""A Network in a plan: its operations as JSON, and its weights as little-endian float32, one array after another."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from yolort.common import limits
from yolort.core.network.network import Network
from yolort.core.network.operations import OPERATIONS, Activation, Window

_CLASSES = {kind.__name__: kind for kind in OPERATIONS}
_RECORDS: dict[str, Any] = {"window": Window, "activation": Activation, "after": Activation}
_ARRAYS = "weights", "bias"
MOST_OPERATIONS = 8 * limits.LAYERS


def network_to_json(network: Network) -> tuple[dict[str, Any], list[memoryview]]:
    """The description, in which each array is its shape; and the arrays' bytes, in the same order."""
    operations = []
    arrays = []
    for output, operation in network.operations.items():
        described = {field.name: getattr(operation, field.name) for field in fields(operation)}
        for name in filter(described.__contains__, _ARRAYS):
            arrays.append(np.ascontiguousarray(described[name], "<f4").data.cast("B"))
            described[name] = described[name].shape
        operations.append({"kind": type(operation).__name__, "output": output, **described})
    return {"operations": operations, "heads": network.heads}, arrays


def network_from_json(description: dict[str, Any], weights: bytes) -> Network:
    """The network's arrays are views of `weights`."""
    if len(description["operations"]) > MOST_OPERATIONS:
        raise ValueError("the network has too many operations")
    floats = np.frombuffer(weights, "<f4")
    operations = {}
    for described in description["operations"]:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in described.items()
        }
        for name in filter(values.__contains__, _ARRAYS):
            count = math.prod(values[name])
            values[name] = floats[:count].reshape(values[name])
            floats = floats[count:]
        for name in filter(values.__contains__, _RECORDS):
            values[name] = _RECORDS[name](*values[name])
        output = values.pop("output")
        operations[output] = _CLASSES[values.pop("kind")](**values)
    return Network(operations, description["heads"])
