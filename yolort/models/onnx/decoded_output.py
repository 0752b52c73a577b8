"""A tail that is none of yolort's heads stays in the network, if it can be seen to give decoded boxes."""

from dataclasses import dataclass

import numpy as np

from yolort.common.errors import YolortError
from yolort.models.onnx.probe import TableFormat, TailProbe
from yolort.models.onnx.reference_interpreter import Values


@dataclass(frozen=True)
class DecodedOutput:
    table: TailProbe
    table_format: TableFormat
    classes: int

    def tensors(self, values: Values, size: tuple[int, int]) -> list[np.ndarray]:
        """The one "boxes" head, from values of the last convolutions."""
        rows = self.table.read(values)
        if not self.table_format.objectness:
            rows = np.insert(rows, 4, 1, axis=1)
        return [np.hstack([self.table_format.boxes(rows, size), rows[:, 4 : 5 + self.classes]]).T[:, None]]


def find_decoded_output(
    table: TailProbe, size: tuple[int, int], classes: int | None, extra_columns: int
) -> DecodedOutput | None:
    """`classes` is the number of names, if there are any. `extra_columns` are those of masks or keypoints."""
    scores = table.sample[1][:, 4 : table.columns - extra_columns]
    if not scores.size or not ((scores >= 0) & (scores <= 1)).all() or not table.levels:
        return None
    formats = [TableFormat(corners, normalised, False) for corners in (False, True) for normalised in (False, True)]
    at_rest = table.read(table.random_logits(0, spread=0))
    formats = [
        table_format for table_format in formats if _lie_on_a_grid(table_format.boxes(at_rest, size), table, size)
    ]
    if len(formats) != 1:
        return None
    objectness = _has_objectness(table, scores.shape[1], classes)
    return DecodedOutput(table, formats[0]._replace(objectness=objectness), scores.shape[1] - objectness)


def _lie_on_a_grid(boxes: np.ndarray, table: TailProbe, size: tuple[int, int]) -> bool:
    """With all logits at zero, each box lies at its own cell, and cells run from left to right first."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / size
    cell = max(1 / min(level[0].shape[1:]) for level in table.levels)
    moved = abs(centres - centres[0]) > 1e-4
    return bool(
        (boxes[:, 2:] >= boxes[:, :2]).all()
        and (abs(centres.min(0)) <= cell).all()
        and (abs(centres.max(0) - 1) <= cell).all()
        and moved[:, 0].argmax() < moved[:, 1].argmax()
    )


def _has_objectness(table: TailProbe, columns: int, classes: int | None) -> bool:
    """Whether the first of the `columns` after the box is objectness, or a class like the rest."""
    if len(table.parts) == 2 or columns == 1:
        return False
    if classes in (columns, columns - 1):
        return classes != columns
    reaches = [reach.columns for reach in table.levels[0] if 4 in reach.columns]
    if not reaches or reaches == [[4]]:
        return True
    if len(reaches) == 1 and reaches[0] == list(range(4, 4 + columns)):
        return False
    raise YolortError(
        f"each box has {columns} scores: either as many classes, or objectness and {columns - 1} classes. "
        "Pass --names, whose count settles it."
    )
