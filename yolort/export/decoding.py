"""Decode in ONNX's standard operators."""

from collections.abc import Sequence

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.heads import Head
from yolort.core.spec import Spec
from yolort.graph.writer import GraphWriter


def _decode(write: GraphWriter, name: str, head: Head, shape: tuple[int, int, int], spec: Spec) -> tuple[str, str]:
    """Corners in input pixels, [batch, boxes, 4], and scores, [batch, boxes, classes]."""
    layout = head.layout
    if layout.coding == "corners":
        raise YolortError(f"a {head.kind!r} head has no decode in standard operators. Leave out --nms.")
    _, rows, columns = shape
    by_anchor = [0, len(head.anchors), head.entries(spec.classes), rows * columns]
    values = write.Transpose(write.Reshape(name, by_anchor), perm=[0, 1, 3, 2])

    def entries(start: int, count: int) -> str:
        return write.Slice(values, [start], [start + count], [3])

    def probabilities(logits: str) -> str:
        return logits if layout.activated else write.Sigmoid(logits)

    scores = entries(head.first_class, spec.classes)
    scores = write.Softmax(scores, axis=3) if layout.softmax else probabilities(scores)
    if layout.has_objectness:
        scores = write.Mul(scores, probabilities(entries(4, 1)))
    cell_size = np.array(spec.size) / (columns, rows)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).reshape(-1, 2).astype(float)
    if layout.coding == "distances":
        distances = entries(0, 4 * head.bins)
        if head.bins > 1:
            bins = write.Softmax(write.Reshape(distances, [0, 0, 0, 4, head.bins]), axis=4)
            distances = write.MatMul(bins, np.arange(head.bins, dtype=float))
        corners = write.Add(
            write.Mul(distances, np.hstack([-cell_size, cell_size])), np.tile((cells + 0.5) * cell_size, 2)
        )
    else:
        offset = entries(0, 2)
        if layout.coding != "free":
            offset = write.Mul(probabilities(offset), float(head.scale_xy))
            cells -= (head.scale_xy - 1) / 2
        if layout.coding == "squared":
            shares = probabilities(entries(2, 2))
            sides = write.Mul(write.Mul(shares, shares), 4.0)
        else:
            sides = write.Exp(entries(2, 2))
        centre = write.Mul(write.Add(offset, cells), cell_size)
        half = write.Mul(sides, np.array(head.anchors)[:, None] * (1 if layout.anchors == "pixels" else cell_size) / 2)
        corners = write.Concat(write.Sub(centre, half), write.Add(centre, half), axis=3)
    return write.Reshape(corners, [0, -1, 4]), write.Reshape(scores, [0, -1, spec.classes])


def write_decode(
    write: GraphWriter, heads: Sequence[str], spec: Spec, shapes: Sequence[tuple[int, int, int]]
) -> tuple[str, str]:
    """Every head's boxes and scores, side by side. `heads` name float32 values."""
    boxes, scores = zip(
        *(_decode(write, *head, spec) for head in zip(heads, spec.heads, shapes, strict=False)), strict=True
    )
    return write.Concat(*boxes, axis=1), write.Concat(*scores, axis=1)
