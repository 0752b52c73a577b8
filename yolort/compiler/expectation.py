"""What a model gives for one picture, and how far rounding alone moves that. Engines are judged against both."""

import base64
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from yolort import reference
from yolort.errors import VerificationError
from yolort.files import StrPath
from yolort.ops.frames import as_frame
from yolort.ops.settings import Settings
from yolort.reference.decode import predictions
from yolort.spec import Spec

BOXES_A_PICTURE = 50
ROUNDED_RUNS = 2
# The columns of `features`.
PARTS = {"centre": slice(0, 2), "size": slice(2, 4), "objectness": slice(4, 5), "class": slice(5, None)}
_BUILD_VALUES = 2_000_000  # the most that are kept for each picture during a build
_RECORD_BOXES, _RECORD_CLASSES = 16, 100  # what the record keeps of each anchor, and of each box


class Rounding:
    """One way in which bf16 might round a network. A value is scaled, rounded to bf16 and scaled back.

    The scales differ from seed to seed, and so do the errors. They are the same for every picture, so a weight keeps
    its error, as it does in an engine.
    """

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def next_scale(self) -> float:
        return self._random.uniform(1, 2)


# The model, run by code that no backend shares: from one input, [3, height, width], to its heads in float32.
Reference: TypeAlias = Callable[[np.ndarray, Rounding | None], Sequence[np.ndarray]]


@np.errstate(all="ignore")
def features(heads: Sequence[np.ndarray], spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """A row for each box, with the columns of `PARTS`; and each box's anchor, numbered across the heads.

    The centre is in cells and the size is a logarithm, so that a fault shifts every box alike.
    """
    rows, anchors, first = [], [], 0
    for tensor, head in zip(heads, spec.heads, strict=True):
        predicted = predictions(tensor.astype(np.float64), head, spec.size)
        count, grid_rows, grid_columns = predicted.centre.shape[:3]
        centre = predicted.centre * (grid_columns, grid_rows) / spec.size
        columns = [centre, np.log(predicted.size + 0.01), predicted.objectness, predicted.classes]
        rows.append(np.concatenate(columns, axis=-1, dtype=np.float32).reshape(-1, 5 + spec.classes))
        anchors.append(np.repeat(np.arange(first, first := first + count), grid_rows * grid_columns))
    return np.concatenate(rows), np.concatenate(anchors)


def _evenly(items: np.ndarray, most: int) -> np.ndarray:
    """An odd step, so that the boxes that are kept do not all lie in one column of the grid."""
    return items[:: -(-len(items) // most) | 1] if len(items) > most else items


@dataclass(frozen=True)
class Sample:
    """Some of a picture's `features`: the best boxes first, then boxes of every anchor."""

    boxes: np.ndarray
    anchors: np.ndarray  # of each of those boxes
    columns: np.ndarray
    values: np.ndarray  # [boxes, columns]
    noise: np.ndarray  # [runs, boxes, columns]: how far each run with bf16's rounding is from `values`

    def thinned(self, best: int, boxes_an_anchor: int, classes: int) -> "Sample":
        others = np.arange(best, len(self.boxes))
        by_anchor = [others[self.anchors[best:] == anchor] for anchor in np.unique(self.anchors[best:])]
        rows = np.concatenate([np.arange(best), *(_evenly(rows, boxes_an_anchor) for rows in by_anchor)])
        columns = np.concatenate([np.arange(5), _evenly(np.arange(5, len(self.columns)), classes)])
        values, noise = self.values[rows][:, columns], self.noise[:, rows][:, :, columns]
        return Sample(self.boxes[rows], self.anchors[rows], self.columns[columns], values, noise)


@dataclass(frozen=True)
class Expectation:
    best: np.ndarray  # [boxes, 7]: each of the best boxes' number, class, score, and corners in input pixels
    sample: Sample | None  # None in a record from before there were samples

    def to_json(self) -> dict[str, Any]:
        """For the record. An array is its type, its shape, and its little-endian bytes in base64."""
        assert self.sample
        sample, arrays = self.sample.thinned(len(self.best), _RECORD_BOXES, _RECORD_CLASSES), {}
        for name in (field.name for field in fields(Sample)):
            kind = "<f4" if name in ("values", "noise") else "<i4"
            array = getattr(sample, name).astype(kind)
            arrays[name] = [kind, array.shape, base64.b64encode(array.tobytes()).decode()]
        return {"boxes": self.best.tolist(), "sample": arrays}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Expectation":
        arrays = {
            name: np.frombuffer(base64.b64decode(text), kind).reshape(shape)
            for name, (kind, shape, text) in record.get("sample", {}).items()
        }
        return cls(np.array(record["boxes"], np.float64).reshape(-1, 7), Sample(**arrays) if arrays else None)


def all_scores(heads: Sequence[np.ndarray], spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Every box, and its score for every class, with no threshold."""
    return reference.decode(heads, spec, Settings(0.0, tree_subset=bool(spec.tree)))


def expect(model: Reference, spec: Spec, picture: StrPath) -> Expectation:
    image, _ = reference.preprocess(as_frame(picture), spec.size, spec.resize)
    heads = model(image, None)
    boxes, scores = all_scores(heads, spec)
    top = np.argsort(-scores.max(1), kind="stable")[:BOXES_A_PICTURE]
    top = top[scores[top].max(1) > 0]
    if not len(top) or not all(np.isfinite(head).all() for head in heads):
        raise VerificationError(
            f"{picture}: the model itself gives NaN, infinity or no box with any score for it, so no engine can be "
            "checked against it. Check the weights.",
            "model",
        )
    values, anchors = features(heads, spec)
    most = max(_BUILD_VALUES // values.shape[1] // (anchors[-1] + 1), 4)
    finite = np.flatnonzero(np.isfinite(values).all(1))
    rows = np.concatenate([top, *(_evenly(finite[anchors[finite] == anchor], most) for anchor in np.unique(anchors))])
    rounded = np.stack([features(model(image, Rounding(seed)), spec)[0][rows] for seed in range(ROUNDED_RUNS)])
    sample = Sample(rows, anchors[rows], np.arange(values.shape[1]), values[rows], rounded - values[rows])
    return Expectation(np.column_stack([top, scores[top].argmax(1), scores[top].max(1), boxes[top]]), sample)
