"""NumPy forms of the ONNX operators for which onnx.reference is too slow. No backend shares this code.

Each takes the node's attributes and then its inputs, and returns NotImplemented to leave a case to onnx.reference.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Attributes: TypeAlias = Mapping[str, Any]  # with "opset" added


def _taps(a: Attributes, x: np.ndarray, kernel: Sequence[int], fill: float) -> list[np.ndarray]:
    """For each position in the window, row by row, the input that it sees: [batch, channels, rows, columns]."""
    strides, dilations, automatic = a.get("strides", (1, 1)), a.get("dilations", (1, 1)), a.get("auto_pad", b"")
    spans = [(side - 1) * dilation + 1 for side, dilation in zip(kernel, dilations, strict=True)]
    pads = [(0, 0), (0, 0)]
    for axis, (size, span, stride) in enumerate(zip(x.shape[2:], spans, strides, strict=True)):
        before, after = a.get("pads", (0, 0, 0, 0))[axis::2]
        if automatic.startswith(b"SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before = (total + (automatic == b"SAME_LOWER")) // 2
            after = total - before
        elif a.get("ceil_mode") and after + (more := -(size + before + after - span) % stride) < span:
            after += more
        pads.append((before, after))
    padded = np.pad(x, pads, constant_values=fill) if np.any(pads) else x
    windows = sliding_window_view(padded, spans, (2, 3))[:, :, :: strides[0], :: strides[1]]
    return [windows[..., i * dilations[0], j * dilations[1]] for i, j in np.ndindex(*kernel)]


def _conv(a: Attributes, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> Any:
    if x.ndim != 4:
        return NotImplemented
    taps, groups = _taps(a, x, weight.shape[2:], 0), a.get("group", 1)
    batch, _, rows, columns = taps[0].shape
    patches = (np.stack(taps, 2) if len(taps) > 1 else taps[0]).reshape(batch, groups, -1, rows * columns)
    y = (weight.reshape(groups, len(weight) // groups, -1) @ patches).reshape(batch, len(weight), rows, columns)
    return y if bias is None else y + bias[:, None, None]


def _conv_transpose(a: Attributes, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> Any:
    """Only windows that do not overlap, as in YOLOv6's upsampling."""
    plain = a.get("group", 1) == 1 and not any([*a.get("pads", ()), *a.get("output_padding", ())])
    plain = plain and "output_shape" not in a and a.get("dilations", [1, 1]) == [1, 1]
    if x.ndim != 4 or not plain or a.get("strides") != list(weight.shape[2:]):
        return NotImplemented
    y = np.tensordot(x, weight, (1, 0)).transpose(0, 3, 1, 4, 2, 5)
    y = y.reshape(*y.shape[:2], y.shape[2] * y.shape[3], -1)
    return y if bias is None else y + bias[:, None, None]


def _max_pool(a: Attributes, x: np.ndarray) -> Any:
    return np.max(_taps(a, x, a["kernel_shape"], -np.inf), 0) if x.ndim == 4 else NotImplemented


def _average_pool(a: Attributes, x: np.ndarray) -> Any:
    if x.ndim != 4 or (a.get("ceil_mode") and a.get("count_include_pad") and any(a.get("pads", ()))):
        return NotImplemented
    padding_counts = a.get("count_include_pad", 0) and not a.get("ceil_mode")
    counts = np.sum(_taps(a, np.ones_like(x[:1, :1]), a["kernel_shape"], padding_counts), 0)
    return np.sum(_taps(a, x, a["kernel_shape"], 0), 0) / counts


def _resize(a: Attributes, x: np.ndarray, *rest: Any) -> Any:
    """Nearest neighbours; and before opset 11, where it was also called Upsample, linear interpolation too."""
    if a["opset"] < 11:
        a = {**a, "coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
        rest = None, rest[-1] if rest else np.array(a["scales"])
    elif a.get("mode", b"nearest") != b"nearest" or "axes" in a:
        return NotImplemented
    transform = a.get("coordinate_transformation_mode", b"half_pixel")
    if transform not in (b"asymmetric", b"half_pixel") or a.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return NotImplemented
    scales, sizes = rest[1], rest[2] if len(rest) > 2 else None
    if sizes is None or not sizes.size:
        sizes = np.floor(scales * x.shape).astype(int)
    else:
        scales = sizes / x.shape
    for axis in np.flatnonzero(scales != 1).tolist():
        shift = 0.5 if transform == b"half_pixel" else 0
        at, last = (np.arange(sizes[axis]) + shift) / scales[axis] - shift, x.shape[axis] - 1
        if a.get("mode", b"nearest") != b"nearest":
            x = np.apply_along_axis(lambda row, at: np.interp(at, range(len(row)), row), axis, x, at).astype(x.dtype)
            continue
        nearest = {b"floor": np.floor(at), b"ceil": np.ceil(at), b"round_prefer_ceil": np.floor(at + 0.5)}
        x = x.take(nearest.get(a.get("nearest_mode", b""), np.ceil(at - 0.5)).clip(0, last).astype(int), axis)
    return x


def _softmax(a: Attributes, x: np.ndarray) -> np.ndarray:
    """Before opset 13 it ran over the given axis and all later ones together."""
    axes = a.get("axis", -1) if a["opset"] >= 13 else tuple(range(a.get("axis", 1) % x.ndim, x.ndim))
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _batch_norm(a: Attributes, x: np.ndarray, *statistics: np.ndarray) -> np.ndarray:
    scale, shift, mean, variance = (values.reshape(-1, *[1] * (x.ndim - 2)) for values in statistics)
    return (x - mean) / np.sqrt(variance + a.get("epsilon", 1e-5)) * scale + shift


def _scatter(a: Attributes, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> Any:
    if a.get("reduction", b"none") != b"none":
        return NotImplemented
    y = x.copy()
    y[tuple(np.moveaxis(indices, -1, 0))] = updates
    return y


def _nms(a: Attributes, boxes: np.ndarray, scores: np.ndarray, *rest: np.ndarray | None) -> np.ndarray:
    """Rows of image, class and box."""
    given = zip([*rest, None, None, None], (0, 0.0, -np.inf), strict=False)
    most, most_overlap, least_score = (usual if value is None else value.item() for value, usual in given)
    first, second = boxes[..., :2], boxes[..., 2:]
    if a.get("center_point_box"):
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(-1)
    kept = []
    for image, label in np.ndindex(scores.shape[:2]):
        left = np.flatnonzero(scores[image, label] > least_score)
        left = left[np.argsort(-scores[image, label, left], kind="stable")]
        for _ in range(int(most)):
            if not len(left):
                break
            best, left = left[0], left[1:]
            kept.append((image, label, best))
            sides = np.minimum(high[image, best], high[image, left]) - np.maximum(low[image, best], low[image, left])
            shared = sides.clip(0).prod(-1)
            left = left[~(shared / (areas[image, best] + areas[image, left] - shared) > most_overlap)]
    return np.array(kept, np.int64).reshape(-1, 3)


def _gather_elements(a: Attributes, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    places: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    places[a.get("axis", 0)] = indices
    return np.asarray(x[tuple(places)])


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GatherElements": _gather_elements,
    "MaxPool": _max_pool,
    "NonMaxSuppression": _nms,
    "Resize": _resize,
    "ScatterND": _scatter,
    "Sigmoid": lambda a, x: 1 / (1 + np.exp(-x)),
    "Softmax": _softmax,
    "Upsample": _resize,
}
