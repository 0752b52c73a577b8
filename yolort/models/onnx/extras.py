"""How a file encodes its masks, keypoints or angle. Its shapes do not tell, so it is measured on its tail."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from yolort.core.heads import Extra
from yolort.core.reference.decode import logistic
from yolort.core.reference.extras import decode_extras
from yolort.core.spec import Spec
from yolort.models.onnx.probe import Reach, TableFormat, TailProbe

# A tail's constants may have been stored in fp16.
_PIXELS = 0.02
_VALUE = 2e-3


def fitted_extras(
    table: TailProbe, reach: Reach, table_format: TableFormat, size: tuple[int, int], mask_channels: int
) -> Iterator[Extra]:
    """Each thing that this convolution of the first grid may be. They are yet to be validated."""
    channels, rows, columns = reach.shape
    if channels == mask_channels:
        yield Extra("mask", channels)
    values, table_rows = table.sample
    given = values[reach.name][0, 0].ravel()
    decoded = table_rows[: rows * columns, -channels]
    if not np.isfinite(decoded).all():
        return
    if channels == 1:
        yield Extra("angle", 1, False, *_line(given, decoded))
        yield Extra("angle", 1, True, *_line(logistic(given), decoded))
    in_cells = decoded * columns / (1 if table_format.normalised else size[0]) - np.tile(np.arange(columns), rows)
    for has_confidence in True, False:
        if channels % (2 + has_confidence) == 0:
            yield Extra("keypoints", channels, has_confidence, *_line(given, in_cells))


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    slope, intercept = np.polyfit(x.astype(np.float64), y.astype(np.float64), 1)
    return round(float(slope), 5), round(float(intercept), 5) + 0.0


def gives_columns(heads: Sequence[np.ndarray], spec: Spec, columns: np.ndarray, table_format: TableFormat) -> bool:
    """Whether the reference decode of the heads' extra branch gives the table's columns after its scores."""
    extra = spec.extra
    assert extra
    ours = decode_extras(heads, spec)
    allowed = np.array(_VALUE)
    if extra.kind == "angle":
        ours = ours[:, 4:]
    elif extra.kind == "keypoints":
        units = np.array([*(spec.size if table_format.normalised else (1, 1)), 1])
        ours = (ours / units)[..., : 2 + extra.logistic]
        allowed = (np.array([_PIXELS, _PIXELS, _VALUE]) / units)[: 2 + extra.logistic]
    return math.prod(ours.shape) == columns.size and bool((abs(ours - columns.reshape(ours.shape)) <= allowed).all())
