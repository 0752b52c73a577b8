"""Masks, keypoints and rotated boxes in plain NumPy."""

from collections.abc import Sequence

import numpy as np

from yolort.core.reference.decode import angle_of, logistic, predictions
from yolort.core.spec import Spec


@np.errstate(all="ignore")
def decode_extras(heads: Sequence[np.ndarray], spec: Spec) -> np.ndarray:
    """For every box of one image, in input pixels: its coefficients, its [points, 3] keypoints, or its xywhr."""
    extra = spec.extra
    assert extra
    parts = []
    for tensor, head in zip(heads[: len(spec.heads)], spec.heads, strict=True):
        predicted = predictions(tensor.astype(np.float32), head, spec.size)
        values = predicted.extra
        if extra.kind == "angle":
            values = np.concatenate([predicted.centre, predicted.size, angle_of(values, extra)], -1)
        elif extra.kind == "keypoints":
            rows, columns = tensor.shape[1:]
            cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)[:, :, None]
            points = values.reshape(*values.shape[:3], extra.points, -1)
            places = (points[..., :2] * extra.scale + extra.offset + cells) * np.divide(spec.size, (columns, rows))
            confidence = logistic(points[..., 2:]) if extra.logistic else np.ones_like(points[..., :1])
            values = np.concatenate([places, confidence], -1)
        parts.append(values.reshape(-1, *values.shape[3:]))
    return np.concatenate(parts).astype(np.float32)


@np.errstate(all="ignore")
def rotated_to_source(xywhr: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """Where the axes are scaled unequally, a box keeps the direction and length of its width, and its area."""
    direction = np.exp(1j * xywhr[:, 4])
    scaled = direction.real * geometry[0] + 1j * direction.imag * geometry[1]
    centre = (xywhr[:, :2] - geometry[2:4]) * geometry[:2]
    width = xywhr[:, 2] * abs(scaled)
    height = xywhr[:, 3] * geometry[0] * geometry[1] / abs(scaled)
    return np.column_stack([centre, width, height, xywhr[:, 4] + np.angle(scaled / direction)]).astype(np.float32)


def gather(heads: Sequence[np.ndarray], spec: Spec, indices: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """`decode_extras` for these boxes, in source pixels."""
    values = decode_extras(heads, spec)[indices]
    if spec.is_rotated:
        return rotated_to_source(values, geometry)
    if not spec.has_masks:
        values[..., :2] = ((values[..., :2] - geometry[2:4]) * geometry[:2]).clip(0, geometry[4:])
    return values


def mask_logits(
    prototypes: np.ndarray,
    coefficients: np.ndarray,
    xyxy: np.ndarray,
    geometry: np.ndarray,
    input_size: tuple[int, int],
) -> np.ndarray:
    """One mask's, for the source pixels in its box. The mask is where they are above 0."""
    logits = np.tensordot(coefficients.astype(np.float64), prototypes, 1)
    for axis, coordinate in (1, 0), (0, 1):
        side = logits.shape[axis]
        centres = np.arange(np.ceil(xyxy[coordinate]), np.ceil(xyxy[2 + coordinate])) + 0.5
        in_input = centres / geometry[coordinate] + geometry[2 + coordinate]
        places = (in_input * side / input_size[coordinate] - 0.5).clip(0, side - 1)
        weights = (1 - abs(places[:, None] - np.arange(side))).clip(0)
        logits = np.moveaxis(np.tensordot(weights, logits, (1, axis)), 0, axis)
    return logits
