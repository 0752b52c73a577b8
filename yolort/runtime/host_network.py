"""What the CPU's engine asks of whatever runs the network."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class HostStep(NamedTuple):
    """A network, bound to the float32 buffers of one frame."""

    input: np.ndarray  # [1, 3, height, width]
    heads: list[np.ndarray]  # [1, channels, rows, columns]
    run: Callable[[], object]


class HostNetwork(NamedTuple):
    precision: str  # what it computes in on this processor
    steps: list[HostStep]  # one for each frame that can be under way at once
