"""A model as a plain function, which the compiler checks engines against."""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np


class Rounding:
    """One way in which bf16 might round a network. A value is scaled, rounded to bf16 and scaled back.

    The scales differ from seed to seed, and so do the errors. They are the same for every image, so a weight keeps
    its error, as it does in an engine.

    Args:
        narrow_sums: the engine may also round a convolution's running sum, as TensorRT's fp16 kernels do.
    """

    def __init__(self, seed: int, narrow_sums: bool = False) -> None:
        self._random = random.Random(seed)
        self.narrow_sums = narrow_sums

    @staticmethod
    def sum_error_gain(terms: int) -> float:
        """The error of a narrow sum of this many products, as a multiple of the error of rounding it once.

        A tensor core rounds after every 16 products. On the way, the sum's square is half its last on average.
        """
        return math.sqrt(terms / 16 / 2)

    def next_scale(self) -> float:
        return self._random.uniform(1, 2)


# The model, run by code that no backend shares: from one input, [3, height, width], to its heads in float32.
Reference: TypeAlias = Callable[[np.ndarray, Rounding | None], Sequence[np.ndarray]]
