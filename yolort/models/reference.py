"""A torch model as a reference function: exact, or with the rounding of a 16-bit engine imitated."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from yolort.core.reference.network import Reference, Rounding
from yolort.models.model import Model


class _Rounded(TorchFunctionMode):
    """Rounds whatever goes into a convolution or a linear layer, and what comes out of it."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def _round(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        scale = self._rounding.next_scale()
        scaled = value * scale
        return scaled.copy_(scaled.bfloat16()).div_(scale)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (functional.conv2d, functional.conv_transpose2d, functional.linear, torch.matmul):
            return function(*args, **kwargs or {})
        result = function(*map(self._round, args), **kwargs or {})
        if self._rounding.narrow_sums and function is functional.conv2d:
            bias = args[2] if len(args) > 2 else None
            sums = result if bias is None else result - bias[:, None, None]
            result = result + self._rounding.sum_error_gain(args[1][0].numel()) * (self._round(sums) - sums)
        return self._round(result)


def torch_reference(model: Model) -> Reference:
    def run(image: np.ndarray, rounding: Rounding | None) -> list[np.ndarray]:
        images = torch.from_numpy(image)[None]
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if rounding is None:
                return [head[0].numpy() for head in model(images)]
            with _Rounded(rounding):
                heads = model(images)
            return [head[0].bfloat16().float().numpy() for head in heads]

    return run
