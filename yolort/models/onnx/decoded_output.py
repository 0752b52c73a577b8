"""A tail that is none of yolort's heads stays in the network, if it can be seen to give decoded boxes."""

import re
from dataclasses import dataclass

import numpy as np

from yolort.common.errors import YolortError
from yolort.models.onnx.probe import TableFormat, TailProbe
from yolort.models.onnx.reference_interpreter import Values


@dataclass(frozen=True)
class DecodedOutput:
    table: TailProbe
    table_format: TableFormat
    score_columns: list[int]  # objectness, if there is any, and then the classes

    @property
    def classes(self) -> int:
        return len(self.score_columns) - self.table_format.objectness

    @property
    def drops_channels(self) -> bool:
        return 4 + len(self.score_columns) < self.table.columns

    def tensors(self, values: Values, size: tuple[int, int]) -> list[np.ndarray]:
        """The one "boxes" head, from values of the last convolutions."""
        rows = self.table.read(values)
        scores = rows[:, self.score_columns]
        if not self.table_format.objectness:
            scores = np.insert(scores, 0, 1, axis=1)
        return [np.hstack([self.table_format.boxes(rows, size), scores]).T[:, None]]


def find_decoded_output(
    table: TailProbe, size: tuple[int, int], classes: int | None, extra_columns: int
) -> DecodedOutput | None:
    """`classes` is the number of names, if there are any. `extra_columns` are those of masks or keypoints."""
    formats = formats_on_grid(table, size)
    if not formats or table.columns - extra_columns <= 4:
        return None
    end = table.columns - extra_columns
    columns = _score_columns(table.sample[1][:, :end], table.at_rest[:, :end])
    is_split = columns[-1] - columns[0] >= len(columns)
    objectness = is_split or _has_objectness(table, len(columns), classes)
    # Small boxes given by their corners also lie on the grid if they are read as centres, but not the reverse.
    return DecodedOutput(table, formats[-1]._replace(objectness=objectness), columns)


def formats_on_grid(table: TailProbe, size: tuple[int, int]) -> list[TableFormat]:
    """The readings of a table's first four columns that give a box at each cell."""
    formats = [TableFormat(corners, normalised, False) for corners in (False, True) for normalised in (False, True)]
    return [one for one in formats if table.levels and _lie_on_a_grid(one.boxes(table.at_rest, size), table, size)]


def _score_columns(rows: np.ndarray, at_rest: np.ndarray) -> list[int]:
    """Landmarks may follow the scores, or lie between objectness and the classes. At rest they follow the grid."""
    is_score = ((rows >= 0) & (rows <= 1)).all(0)
    is_point = np.ptp(at_rest, axis=0) > 0.25
    kinds = "".join(np.where(is_point, "p", np.where(is_score, "s", "?"))[4:])
    if not re.fullmatch(r"s+(pp[s?]?){2,}|s(pp){2,}s+|s+", kinds):
        raise YolortError(
            "gives decoded boxes, but the columns after them are not all scores from 0 to 1 or landmarks. "
            "Export it with only its boxes and its scores, after their sigmoid."
        )
    return [
        4 + at
        for at, kind in enumerate(kinds)
        if kind == "s" and (re.fullmatch("sp+s+", kinds) or "p" not in kinds[:at])
    ]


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
    if len(reaches) == 1 and reaches[0][:columns] == list(range(4, 4 + columns)):
        return False
    raise YolortError(
        f"each box has {columns} scores: either as many classes, or objectness and {columns - 1} classes. "
        "Pass --names, whose count settles it."
    )
