"""ONNX's Resize in torch. torch's own kernels serve where they agree with it; otherwise each axis is resampled."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

ROUNDINGS = {
    b"round_prefer_floor": lambda position: (position - 0.5).ceil(),
    b"round_prefer_ceil": lambda position: (position + 0.5).floor(),
    b"floor": torch.floor,
    b"ceil": torch.ceil,
}
_DEFAULTS = {"mode": b"nearest", "coordinate_transformation_mode": b"half_pixel", "nearest_mode": b"round_prefer_floor"}


def resize(a: Mapping[str, Any], x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None) -> Tensor:
    """`roi` has an effect only under tf_crop_and_resize, which is refused."""
    a = {**_DEFAULTS, **a}
    factors, lengths = [1.0] * x.ndim, list(x.shape)
    has_sizes = sizes is not None and len(sizes) > 0
    for axis, value in zip(a.get("axes", range(x.ndim)), (sizes if has_sizes else scales).tolist(), strict=True):
        factors[axis] = value / x.shape[axis] if has_sizes else value
        lengths[axis] = value if has_sizes else math.floor(x.shape[axis] * value)
    if x.ndim == 4 and factors[:2] == [1, 1] and (options := _as_in_torch(a, factors[2:])):
        return functional.interpolate(x, lengths[2:], **options)
    for axis, (factor, length) in enumerate(zip(factors, lengths, strict=True)):
        if factor != 1:
            exact_length = length if has_sizes else x.shape[axis] * factor
            x = _resample(a, x, axis, _positions(a, x, axis, factor, exact_length))
    return x


def _as_in_torch(a: Mapping[str, Any], factors: list[float]) -> dict[str, Any] | None:
    """The options under which `interpolate` gives the same result, if there are any."""
    transform = a["coordinate_transformation_mode"]
    if any(factor not in (1, 2, 4, 8, 16, 32) for factor in factors):  # torch's positions are exact for these
        return None
    if a["mode"] == b"linear" and transform != b"asymmetric":
        return {"mode": "bilinear", "align_corners": transform == b"align_corners"}
    repeats = (a["mode"], transform, a["nearest_mode"]) == (b"nearest", b"asymmetric", b"floor")
    return {"mode": "nearest"} if repeats else None


def _positions(a: Mapping[str, Any], x: Tensor, axis: int, factor: float, exact_length: float) -> Tensor:
    """Where in the input each output lies. Computed on the device, so that nothing is copied there."""
    size, length = x.shape[axis], math.floor(exact_length)
    index = torch.arange(length, dtype=torch.float64, device=x.device)
    match a["coordinate_transformation_mode"]:
        case b"asymmetric":
            return index / factor
        case b"align_corners":
            return index * (size - 1) / (length - 1) if length > 1 else index
        case b"pytorch_half_pixel" if length == 1:
            return index
        case b"half_pixel_symmetric":
            return size / 2 * (1 - length / exact_length) + (index + 0.5) / factor - 0.5
    return (index + 0.5) / factor - 0.5


def _resample(a: Mapping[str, Any], x: Tensor, axis: int, positions: Tensor) -> Tensor:
    last = x.shape[axis] - 1
    if a["mode"] == b"nearest":
        return x.index_select(axis, ROUNDINGS[a["nearest_mode"]](positions).clamp(0, last).long())
    offsets = (0, 1) if a["mode"] == b"linear" else (-1, 0, 1, 2)
    taps = torch.stack([positions.floor() + offset for offset in offsets])
    distance = (taps - positions).abs()
    weights = 1 - distance if a["mode"] == b"linear" else _cubic(distance, a.get("cubic_coeff_a", -0.75))
    if a.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps <= last))
        weights = weights / weights.sum(0)
    weights = weights.float().view(len(offsets), -1, *[1] * (x.ndim - axis - 1))
    terms = [
        x.index_select(axis, tap) * weight for tap, weight in zip(taps.clamp(0, last).long(), weights, strict=True)
    ]
    return sum(terms[1:], terms[0]).to(x.dtype)


def _cubic(distance: Tensor, slope: float) -> Tensor:
    """Keys's cubic convolution kernel, for distances up to 2."""
    near = (slope + 2) * distance**3 - (slope + 3) * distance**2 + 1
    return torch.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)
