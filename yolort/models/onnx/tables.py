"""Where a file keeps its candidate boxes: a table with a row for each, computed by a tail from the last convolutions.

The tail is not recognised by its nodes, which differ with every exporter, version and simplifier. It is run on chosen
values of the last convolutions, and recognised by what it computes.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolort.models.onnx.nodes import needed, producers
from yolort.models.onnx.original import Original, Values
from yolort.models.onnx.plain import Plain

_MOST_CONVOLUTIONS = 32
_PROBE_SPREAD = 1.5  # of the random logits: wide enough to tell the activations apart


class Part(NamedTuple):
    """A tensor that holds some of a table's columns, as [batch, rows, columns] or transposed."""

    name: str
    rows: int
    columns: int
    transposed: bool


class Reach(NamedTuple):
    """A last convolution, and the places in the table that depend on it."""

    name: str
    shape: tuple[int, ...]  # channels, rows, columns
    first_row: int
    columns: list[int]


class Reading(NamedTuple):
    """What a table's first columns mean."""

    corners: bool  # otherwise centre and size
    normalised: bool  # from 0 to 1, otherwise in input pixels
    objectness: bool

    def boxes(self, rows: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Corners in input pixels."""
        first, second = rows[:, :2], rows[:, 2:4]
        boxes = np.hstack([first, second] if self.corners else [first - second / 2, first + second / 2])
        return boxes * np.array(size * 2, np.float32) if self.normalised else boxes

    def scores(self, rows: np.ndarray, classes: int) -> np.ndarray:
        return rows[:, 4:5] * rows[:, 5 : 5 + classes] if self.objectness else rows[:, 4 : 4 + classes]


READINGS = [Reading(*choice) for choice in itertools.product((False, True), repeat=3)]


@dataclass(frozen=True, eq=False)
class Table:
    original: Original
    parts: tuple[Part, ...]
    convolutions: list[str]

    @property
    def columns(self) -> int:
        return sum(part.columns for part in self.parts)

    def read(self, given: Values) -> np.ndarray:
        """The first image's table, by the file's own tail, from values of the last convolutions."""
        values, tables = self.original.run([part.name for part in self.parts], given), []
        for name, rows, columns, transposed in self.parts:
            value = values[name].reshape(-1, rows * columns)[0]
            tables.append(value.reshape(columns, rows).T if transposed else value.reshape(rows, columns))
        return np.hstack(tables)

    def random_logits(self, seed: int, spread: float = _PROBE_SPREAD) -> Values:
        random, shapes = np.random.default_rng(seed), self.original.shapes
        return {name: spread * random.standard_normal(shapes[name], np.float32) for name in self.convolutions}

    @functools.cached_property
    def probe(self) -> tuple[Values, np.ndarray]:
        """Random values of the last convolutions, and the table that they give."""
        return (given := self.random_logits(0)), self.read(given)

    @functools.cached_property
    def levels(self) -> list[list[Reach]]:
        """The convolutions of each grid, in the order of the table's rows and then of its columns."""
        (given, rows), others, reaches = self.probe, self.random_logits(1), []
        for name in self.convolutions:
            changed = self.read({**given, name: others[name]}) != rows
            if changed.any():
                columns = np.flatnonzero(changed.any(0)).tolist()
                reaches.append(Reach(name, given[name].shape[1:], int(changed.any(1).argmax()), columns))
        levels: dict[tuple[int, ...], list[Reach]] = {}
        for reach in sorted(reaches, key=lambda reach: reach.first_row):
            levels.setdefault(reach.shape[1:], []).append(reach)
        return [sorted(level, key=lambda reach: (reach.columns[0], reach.columns[-1])) for level in levels.values()]

    @property
    def boxes_a_cell(self) -> float:
        cells = sum(math.prod(level[0].shape[1:]) for level in self.levels)
        return self.parts[0].rows / cells if cells else 0


def last_convolutions(plain: Plain, names: list[str]) -> list[str]:
    """Those that these values are computed from. There are none where the pixels also arrive by another way."""
    made_by = producers(plain.nodes)

    def sums_bins(name: str) -> bool:
        """YOLOv8 takes the mean of a distribution with a convolution, which is part of the tail."""
        source = made_by.get(made_by[name].input[0])
        while source and source.op_type in ("Reshape", "Transpose"):
            source = made_by.get(source.input[0])
        return source is not None and source.op_type == "Softmax"

    features = {
        name: None
        for name, node in made_by.items()
        if node.op_type in ("Conv", "ConvTranspose") and len(plain.shapes[name]) == 4 and not sums_bins(name)
    }
    read = {*names, *(name for node in needed(plain.nodes, names, features) for name in node.input)}
    return [] if plain.image in read else [name for name in features if name in read]


def _parts(plain: Plain, name: str, batch: int) -> list[Part]:
    """The ways in which a tensor could be a table: the one with more rows first."""
    shape = plain.shapes.get(name, ())
    if len(shape) == 4 and 1 in shape[1:] and 4 in shape[2:]:  # [batch, boxes, 1, 4]
        shape = (*shape[:1], *[side for side in shape[1:] if side > 1])
    if len(shape) == 2 and batch == 1:
        shape = (1, *shape)
    if len(shape) != 3 or shape[0] != batch:
        return []
    _, first, second = shape
    return sorted([Part(name, first, second, False), Part(name, second, first, True)], key=lambda part: -part.rows)


def tables(original: Original, plain: Plain) -> Iterator[Table]:
    """The candidates, the likeliest first. Of YOLOv9's two heads the second is the one that is used."""
    ends = [part for name in reversed(plain.ends) for part in _parts(plain, name, original.batch)]
    whole = ends
    if original.selecting:  # NMS and top-k take the table apart first
        sides = {side for name in plain.ends for side in plain.shapes[name]}
        joined = [node.output[0] for node in reversed(plain.nodes) if node.op_type == "Concat"]
        whole = [part for name in joined for part in _parts(plain, name, original.batch) if part.rows in sides] + ends
    choices: list[tuple[Part, ...]] = [(part,) for part in whole if part.columns > 4]
    for boxes, scores in itertools.permutations(ends, 2):
        if boxes.columns == 4 and boxes.rows == scores.rows and boxes.name != scores.name:
            choices.append((boxes, scores))
    for parts in dict.fromkeys(choices):
        convolutions = last_convolutions(plain, [part.name for part in parts])
        fewest = min((math.prod(plain.shapes[name][2:]) for name in convolutions), default=0)
        if 0 < len(convolutions) <= _MOST_CONVOLUTIONS and 1 < fewest <= parts[0].rows:
            yield Table(original, parts, convolutions)
