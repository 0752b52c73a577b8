"""A model as a plain function, which the compiler checks engines against."""

import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np


class Rounding:
    """One way in which bf16 might round a network. A value is scaled, rounded to bf16 and scaled back.

    The scales differ from seed to seed, and so do the errors. They are the same for every image, so a weight keeps
    its error, as it does in an engine.
    """

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def next_scale(self) -> float:
        return self._random.uniform(1, 2)


# The model, run by code that no backend shares: from one input, [3, height, width], to its heads in float32.
Reference: TypeAlias = Callable[[np.ndarray, Rounding | None], Sequence[np.ndarray]]
