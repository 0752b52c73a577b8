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
import onnx_ir as ir

from yolort.graph.fusion import weights_of
from yolort.graph.nodes import producer, shape_of
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter, Values

_MOST_CONVOLUTIONS = 32
_PROBE_SPREAD = 1.5  # of the random logits: wide enough to tell the activations apart


class TableTensor(NamedTuple):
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


class TableFormat(NamedTuple):
    """What a table's first columns mean."""

    corners: bool  # otherwise centre and size
    normalised: bool  # from 0 to 1, otherwise in input pixels
    objectness: bool

    def boxes(self, rows: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Corners in input pixels."""
        first, second = rows[:, :2], rows[:, 2:4]
        boxes = np.hstack([first, second] if self.corners else [first - second / 2, first + second / 2])
        return boxes * np.array(size * 2, np.float32) if self.normalised else boxes

    def from_boxes(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The inverse of `boxes`."""
        first, second = np.split(boxes / (size * 2) if self.normalised else boxes, 2, axis=1)
        return np.hstack([first, second] if self.corners else [(first + second) / 2, second - first])

    def scores(self, rows: np.ndarray, classes: int) -> np.ndarray:
        return rows[:, 4:5] * rows[:, 5 : 5 + classes] if self.objectness else rows[:, 4 : 4 + classes]


TABLE_FORMATS = [TableFormat(*choice) for choice in itertools.product((False, True), repeat=3)]


@dataclass(frozen=True, eq=False)
class TailProbe:
    """Runs the file's tail from chosen values of its last convolutions to one table."""

    interpreter: ReferenceInterpreter
    parts: tuple[TableTensor, ...]
    convolutions: list[str]

    @property
    def columns(self) -> int:
        return sum(part.columns for part in self.parts)

    def read(self, given: Values) -> np.ndarray:
        """The first image's table, by the file's own tail, from values of the last convolutions."""
        values = self.interpreter.run([part.name for part in self.parts], given)
        tables = []
        for name, rows, columns, transposed in self.parts:
            value = values[name].reshape(-1, rows * columns)[0]
            tables.append(value.reshape(columns, rows).T if transposed else value.reshape(rows, columns))
        return np.hstack(tables)

    def tensors(self, tables: np.ndarray) -> Values:
        """The file's own tensors that hold these tables, [batch, rows, columns]."""
        split = np.split(tables, np.cumsum([part.columns for part in self.parts[:-1]], dtype=int), axis=2)
        return {
            part.name: (values.swapaxes(1, 2) if part.transposed else values).reshape(
                self.interpreter.shapes[part.name]
            )
            for part, values in zip(self.parts, split, strict=True)
        }

    def random_logits(self, seed: int, spread: float = _PROBE_SPREAD) -> Values:
        random, shapes = np.random.default_rng(seed), self.interpreter.shapes
        return {name: spread * random.standard_normal(shapes[name], np.float32) for name in self.convolutions}

    @functools.cached_property
    def sample(self) -> tuple[Values, np.ndarray]:
        """Random values of the last convolutions, and the table that they give."""
        given = self.random_logits(0)
        return given, self.read(given)

    @functools.cached_property
    def at_rest(self) -> np.ndarray:
        """The table where every logit is zero."""
        return self.read(self.random_logits(0, spread=0))

    @functools.cached_property
    def levels(self) -> list[list[Reach]]:
        """The convolutions of each grid, in the order of the table's rows and then of its columns."""
        given, rows = self.sample
        others = self.random_logits(1)
        reaches = []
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


def _sums_bins(convolution: ir.Node) -> bool:
    """YOLOv8 takes the mean of a distribution with a convolution, which is part of the tail."""
    value = convolution.inputs[0]
    while moving := producer(value, "Reshape") or producer(value, "Transpose"):
        value = moving.inputs[0]
    return producer(value, "Softmax") is not None


def last_convolutions(graph: ir.Graph, values: list[ir.Value]) -> list[ir.Value]:
    """Those that these values are computed from. There are none where the pixels also arrive by another way."""
    needed: set[ir.Value | None] = set(values)
    found = []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            continue
        if weights_of(node) and not _sums_bins(node):
            found.append(node.outputs[0])
        else:
            needed.update(node.inputs)
    return [] if graph.inputs[0] in needed else found[::-1]


def _parts(value: ir.Value, batch: int) -> list[TableTensor]:
    """The ways in which a tensor could be a table: the one with more rows first."""
    name = str(value.name)
    shape = shape_of(value)
    if len(shape) == 4 and 1 in shape[1:] and 4 in shape[2:]:  # [batch, boxes, 1, 4]
        shape = (*shape[:1], *[side for side in shape[1:] if side > 1])
    if len(shape) == 2 and batch == 1:
        shape = (1, *shape)
    if len(shape) != 3 or shape[0] != batch:
        return []
    _, first, second = shape
    return sorted(
        [TableTensor(name, first, second, False), TableTensor(name, second, first, True)], key=lambda part: -part.rows
    )


def probes(interpreter: ReferenceInterpreter, canonical: Canonical) -> Iterator[TailProbe]:
    """One for each table that the file may have, the likeliest first. Of YOLOv9's two heads the second is used."""
    ends = [part for value in reversed(canonical.ends) for part in _parts(value, interpreter.batch)]
    whole = ends
    if interpreter.selecting:  # NMS and top-k take the table apart first
        sides = {side for value in canonical.ends for side in shape_of(value)}
        joined = [node.outputs[0] for node in reversed(canonical.graph) if node.op_type == "Concat"]
        whole = [part for value in joined for part in _parts(value, interpreter.batch) if part.rows in sides] + ends
    choices: list[tuple[TableTensor, ...]] = [(part,) for part in whole if part.columns > 4]
    for boxes, scores in itertools.permutations(ends, 2):
        if boxes.columns == 4 and boxes.rows == scores.rows and boxes.name != scores.name:
            choices.append((boxes, scores))
    for parts in dict.fromkeys(choices):
        convolutions = last_convolutions(canonical.graph, [canonical.values[part.name] for part in parts])
        fewest = min((math.prod(shape_of(value)[2:]) for value in convolutions), default=0)
        if 0 < len(convolutions) <= _MOST_CONVOLUTIONS and 1 < fewest <= parts[0].rows:
            yield TailProbe(interpreter, parts, [str(value.name) for value in convolutions])
