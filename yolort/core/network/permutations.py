"""Recognising a chain of reshapes, transpositions and slices by where it puts each element."""

import contextlib
import math

import numpy as np

from yolort.core.network.operations import Operation, Reorg, Select, Shape


def numbered(shape: Shape) -> np.ndarray:
    """A tensor that holds each element's own position."""
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def operations_for(moved: np.ndarray, source: Shape) -> list[Operation] | None:
    """The operations, with no inputs yet, that turn `numbered(source)` into `moved`. None if there are none."""
    rows = moved.shape[1]
    candidates: list[Reorg | None] = [None]
    if rows < source.rows:
        candidates = [Reorg((), order, source.rows // rows) for order in ("space_to_depth", "darknet")]
    elif rows > source.rows:
        candidates = [Reorg((), "depth_to_space", rows // source.rows)]
    for reorg in candidates:
        with contextlib.suppress(ValueError, KeyError):  # the factor does not divide the tensor; no channel starts so
            positions = numbered(source)
            if reorg:
                view, order = reorg.permutation(source)
                positions = positions.reshape(view).transpose(order).reshape(reorg.output_shape(source))
            by_first_position = {position: channel for channel, position in enumerate(positions[:, 0, 0].tolist())}
            channels = [by_first_position[position] for position in moved[:, 0, 0].tolist()]
            if channels and np.array_equal(positions[channels], moved):
                select = None if channels == list(range(len(positions))) else Select((), tuple(channels))
                return [operation for operation in (reorg, select) if operation]
    return None
