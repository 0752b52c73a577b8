"""The graph that the compiler takes: the canonical network up to its heads, with none of the file's names or text."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from yolort.core.heads import TAIL_INPUT
from yolort.core.preprocessing import GREY_WEIGHTS
from yolort.graph.fusion import fold_grey, weights_of
from yolort.graph.nodes import append, attributes, insert_before, shape_of
from yolort.graph.writer import write_model
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.decoded_output import DecodedOutput
from yolort.models.onnx.head_extraction import CERTAIN, HeadExtraction, Piece


def _written(
    canonical: Canonical,
    heads: list[ir.Value],
    size: tuple[int, int],
    shapes: Sequence[Sequence[int]],
    marks: Mapping[ir.Value, str] | None = None,
) -> onnx.ModelProto:
    graph = canonical.graph
    image = graph.inputs[0]
    if shape_of(image)[1] == 1:  # a grey model gets colour like any other, and mixes it
        readers = image.uses()
        grey = insert_before(graph[0], "Conv", image, np.reshape(GREY_WEIGHTS, (1, 3, 1, 1)))
        for reader, index in readers:
            reader.replace_input_with(index, grey)
            fold_grey(reader)
    canonical.end_at(heads)
    return write_model(graph, size, shapes, marks)


def with_heads(
    canonical: Canonical, extraction: HeadExtraction, size: tuple[int, int], shapes: Sequence[Sequence[int]]
) -> onnx.ModelProto:
    def value_of(piece: Piece) -> ir.Value:
        value = canonical.values[piece.name]
        convolution = value.producer()
        parameters = weights_of(convolution)
        if not convolution or not parameters or piece.channels == list(range(shape_of(value)[1])):
            return value
        weights, bias = (array[piece.channels] for array in parameters)
        is_constant = np.less(piece.channels, 0)
        weights[is_constant] = 0
        bias[is_constant] = CERTAIN
        return append(canonical.graph, "Conv", convolution.inputs[0], weights, bias, **attributes(convolution))

    heads = [list(map(value_of, pieces)) for pieces in extraction.pieces]
    joined = [append(canonical.graph, "Concat", *parts, axis=1) if parts[1:] else parts[0] for parts in heads]
    return _written(canonical, joined, size, shapes)


def with_decoded_output(canonical: Canonical, decoded: DecodedOutput, size: tuple[int, int]) -> onnx.ModelProto:
    """The file's table, as the one "boxes" head."""

    def add(kind: str, *inputs: object, **options: object) -> ir.Value:
        return append(canonical.graph, kind, *inputs, **options)

    table_format = decoded.table_format
    parts = []
    for name, rows, columns, transposed in decoded.table.parts:
        value = add("Reshape", canonical.values[name], [-1, columns, rows] if transposed else [-1, rows, columns])
        parts.append(value if transposed else add("Transpose", value, perm=[0, 2, 1]))
    table = add("Concat", *parts, axis=1) if parts[1:] else parts[0]
    first, second = (add("Slice", table, [start], [start + 2], [1]) for start in (0, 2))
    runs = np.split(decoded.score_columns, np.flatnonzero(np.diff(decoded.score_columns) > 1) + 1)
    scores = [add("Slice", table, run[:1], run[-1:] + 1, [1]) for run in runs]
    entries = [first, second]
    if not table_format.corners:
        half = add("Mul", second, 0.5)
        entries = [add("Sub", first, half), add("Add", first, half)]
    if table_format.normalised:
        entries = [add("Mul", corner, np.array(size, float)[:, None]) for corner in entries]
    if not table_format.objectness:
        entries.append(add("Add", add("Mul", add("Slice", scores[0], [0], [1], [1]), 0.0), 1.0))
    shape = 5 + decoded.classes, 1, rows
    head = add("Reshape", add("Concat", *entries, *scores, axis=1), [-1, *shape])
    marks = {canonical.values[name]: f"{TAIL_INPUT}{index}" for index, name in enumerate(decoded.table.convolutions)}
    return _written(canonical, [head], size, [shape], marks)
