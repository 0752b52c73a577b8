"""Ending a network at its last convolutions, where yolort's own decode is shown to compute what its tail does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from yolort import _C
from yolort.common.errors import YolortError
from yolort.core import reference
from yolort.core.heads import Extra, Head, HeadKind
from yolort.core.reference.decode import logistic, predictions
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.models.onnx.extras import fitted_extras, gives_columns
from yolort.models.onnx.probe import TABLE_FORMATS, Reach, TableFormat, TailProbe
from yolort.models.onnx.reference_interpreter import Values

CERTAIN = 20.0  # a logit whose logistic is 1 in float32
# A tail's constants may have been stored in fp16.
_PIXELS, _SHARE_OF_SIZE, _SCORE = 0.02, 1e-3, 1e-4


class Piece(NamedTuple):
    """Some channels of a last convolution. Channel -1 stands for the constant `CERTAIN`."""

    name: str
    channels: list[int]


@dataclass(frozen=True)
class HeadExtraction:
    heads: list[Head]
    pieces: list[list[Piece]]  # of each head, and then of any prototypes
    classes: int
    table_format: TableFormat | None = None  # of the table; None where the file does not decode its boxes
    drops_channels: bool = False  # those of an extra branch that is none of yolort's

    def tensors(self, values: Values) -> list[np.ndarray]:
        """The first image's heads, from values of the last convolutions; and its prototypes, if `values` has them."""

        def taken(piece: Piece) -> np.ndarray:
            tensor = values[piece.name][0, piece.channels]
            tensor[np.less(piece.channels, 0)] = CERTAIN
            return tensor

        return [
            np.concatenate([taken(piece) for piece in pieces]) for pieces in self.pieces if pieces[0].name in values
        ]

    def spec(self, size: tuple[int, int]) -> Spec:
        return Spec(size, tuple(self.heads), ("",) * self.classes)

    def decode(self, values: Values, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        return reference.decode(self.tensors(values), self.spec(size), Settings(0.0))

    def with_objectness_as_score(self) -> "HeadExtraction":
        """For anchor-based heads of one class, whose class output is never trained."""
        entries = self.heads[0].entries(1)
        pieces = [
            [Piece(name, [-1 if index % entries == entries - 1 else one for index, one in enumerate(channels)])]
            for ((name, channels),) in self.pieces
        ]
        return replace(self, pieces=pieces)


def whole(name: str, channels: int) -> Piece:
    return Piece(name, list(range(channels)))


def extract_heads(table: TailProbe, size: tuple[int, int], prototypes: Piece | None) -> Iterator[HeadExtraction]:
    """Fit the heads' parameters on one random probe, and validate them on a second.

    Heads with the file's extra branch come before the same heads without it.
    """
    if not 0 < len(table.levels) <= _C.MAX_HEADS or table.boxes_a_cell not in range(1, _C.MAX_ANCHORS + 1):
        return
    values, rows = table.sample
    others = table.random_logits(2)
    for extraction in _guesses(table, size, prototypes):
        if gives_table(extraction, values, rows, size) and gives_table(extraction, others, table.read(others), size):
            yield extraction


def refuse_rotated(table: TailProbe) -> None:
    """An angle is one more channel, which moves the box's centre and also has the last column."""
    for level in table.levels:
        if len(level) > 2 and any(one.shape[0] == 1 and {0, table.columns - 1} <= set(one.columns) for one in level):
            raise not_rotated_as_known()


def not_rotated_as_known() -> YolortError:
    return YolortError(
        "gives rotated boxes (obb), but decodes or selects them otherwise than YOLOv8, YOLO11 and YOLO26 do. "
        "Export it with ultralytics, and without its NMS."
    )


@np.errstate(all="ignore")
def gives_table(extraction: HeadExtraction, values: Values, rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether the reference decode of these values gives the boxes and scores that the file's own tail gave."""
    if extraction.table_format is None:  # YOLOX's default export only applies the logistics
        raw = np.hstack([tensor.reshape(len(tensor), -1) for tensor in extraction.tensors(values)]).T
        raw[:, 4:] = logistic(raw[:, 4:])
        return raw.shape == rows.shape and np.allclose(raw, rows, atol=_SCORE)
    boxes, scores = extraction.decode(values, size)
    theirs = extraction.table_format.scores(rows, extraction.classes)
    if scores.shape != theirs.shape or not np.allclose(scores, theirs, atol=_SCORE):
        return False
    allowed = _PIXELS + _SHARE_OF_SIZE * abs(boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    if (~(abs(boxes - extraction.table_format.boxes(rows, size)) <= allowed) & np.isfinite(boxes)).any():
        return False
    spec = extraction.spec(size)
    first = 4 + extraction.table_format.objectness + extraction.classes
    return not spec.extra or gives_columns(extraction.tensors(values), spec, rows[:, first:], extraction.table_format)


def _guesses(table: TailProbe, size: tuple[int, int], prototypes: Piece | None) -> Iterator[HeadExtraction]:
    # An angle also moves the box, so it is by their last columns that the branches are in a head's order.
    levels = [sorted(level, key=lambda reach: reach.columns[-1]) for level in table.levels]
    mask_channels = len(prototypes.channels) if prototypes else 0
    if len({tuple(reach.shape[0] for reach in level) for level in levels}) != 1:
        return
    channels = [reach.shape[0] for reach in levels[0]]
    anchors = int(table.boxes_a_cell)

    def anchor_free(head: Head, count: int) -> HeadExtraction:
        pieces = [[whole(reach.name, reach.shape[0]) for reach in level[:count]] for level in levels]
        return HeadExtraction([head] * len(levels), pieces, channels[count - 1], drops_channels=len(channels) > count)

    def with_extra(extraction: HeadExtraction, pieces: list[list[Piece]], extra: Extra) -> HeadExtraction:
        heads = [replace(head, extra=extra) for head in extraction.heads]
        pieces = [*pieces, [prototypes]] if prototypes and extra.kind == "mask" else pieces
        return replace(extraction, heads=heads, pieces=pieces, drops_channels=False)

    every_channel = [[whole(reach.name, reach.shape[0]) for reach in level] for level in levels]
    if anchors == 1 and channels[:2] == [4, 1] and len(channels) == 3:
        yield from (
            replace(anchor_free(Head("yolox"), 3), table_format=table_format) for table_format in (None, *TABLE_FORMATS)
        )
    if anchors == 1 and len(channels) > 1 and channels[0] / 4 in range(1, _C.MAX_BINS + 1):
        extraction = anchor_free(Head("distances", bins=channels[0] // 4), 2)
        for table_format in TABLE_FORMATS:
            plain = replace(extraction, table_format=table_format)
            if len(channels) == 3 and table.columns == 4 + table_format.objectness + channels[1] + channels[2]:
                for extra in fitted_extras(table, levels[0][2], table_format, size, mask_channels):
                    yield with_extra(plain, every_channel, extra)
            yield plain
    entries, rest = divmod(channels[0], anchors)
    if len(channels) == 1 and not rest and (classes := entries - 5 - mask_channels) > 0:
        kept = [anchor * entries + entry for anchor in range(anchors) for entry in range(5 + classes)]
        pieces = [[Piece(level[0].name, kept)] for level in levels]
        for table_format in TABLE_FORMATS:
            for kind in "yolov5", "yolo":
                if heads := _fitted_heads(table, kind, anchors, table_format, size):
                    plain = HeadExtraction(heads, pieces, classes, table_format, mask_channels > 0)
                    if mask_channels:
                        yield with_extra(plain, every_channel, Extra("mask", mask_channels))
                    yield plain


@np.errstate(all="ignore")
def _fitted_heads(
    table: TailProbe, kind: HeadKind, anchors: int, table_format: TableFormat, size: tuple[int, int]
) -> list[Head]:
    """The anchors, and the reach of a centre beyond its cell, are constants of the tail. Here they are measured."""
    values, rows = table.sample
    heads = []
    ends = np.cumsum([anchors * math.prod(level[0].shape[1:]) for level in table.levels])
    for level, boxes in zip(table.levels, np.split(table_format.boxes(rows, size), ends[:-1]), strict=True):
        reach: Reach = level[0]
        boxes = boxes.reshape(anchors, *reach.shape[1:], 4)
        unit, doubled = (
            predictions(values[reach.name][0], Head(kind, ((1, 1),) * anchors, scale), size) for scale in (1, 2)
        )
        sides = np.median((boxes[..., 2:] - boxes[..., :2]) / unit.size, (1, 2))
        scale = 1 + np.median(((boxes[..., :2] + boxes[..., 2:]) / 2 - unit.centre) / (doubled.centre - unit.centre))
        if not (np.isfinite(sides).all() and (sides > 0).all() and 0.5 < scale < 10):
            return []
        pairs = tuple((float(f"{width:.5g}"), float(f"{height:.5g}")) for width, height in sides)
        heads.append(Head(kind, pairs, round(float(scale), 3)))
    return heads
