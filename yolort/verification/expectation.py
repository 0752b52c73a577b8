"""What a model gives for one image, and how far rounding alone moves that. Engines are judged against both."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolort.common.errors import VerificationError
from yolort.core import reference
from yolort.core.frame import Frame, as_frame
from yolort.core.reference.decode import predictions
from yolort.core.reference.network import Reference, Rounding
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.images import builtin_images

BOXES_AN_IMAGE = 50
ROUNDED_RUNS = 2
# The columns of `features`, whatever the kind of head.
FIRST_CLASS = 5
_USUAL_CELL = np.array([16.0, 16.0])  # for decoded boxes, which have no grid
_BUILD_VALUES = 2_000_000  # the most that are kept for each image during a build
_CROPS = {"wide": (1, 9 / 16), "tall": (9 / 16, 1)}  # as shares of the plan's width and height
_RECORD_BOXES, _RECORD_CLASSES = 16, 100  # what the record keeps of each anchor, and of each box


def parts_of(spec: Spec) -> dict[str, range]:
    """The columns of `features` that are judged together."""
    end = FIRST_CLASS + spec.classes
    parts = {"centre": range(2), "size": range(2, 4), "objectness": range(4, 5), "class": range(FIRST_CLASS, end)}
    return parts | ({spec.extra.kind: range(end, end + spec.extra.channels)} if spec.extra else {})


def prototype_features(heads: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each pixel of the prototypes."""
    return heads[-1].reshape(len(heads[-1]), -1).T


@np.errstate(all="ignore")
def features(heads: Sequence[np.ndarray], spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """A row for each box, with the columns of `parts_of`; and each box's anchor, numbered across the heads.

    The centre is in cells and the size is a logarithm, so that a fault shifts every box alike.
    """
    rows, anchors, first = [], [], 0
    for tensor, head in zip(heads[: len(spec.heads)], spec.heads, strict=True):
        predicted = predictions(tensor.astype(np.float64), head, spec.size)
        count, grid_rows, grid_columns = predicted.centre.shape[:3]
        cell = _USUAL_CELL if head.layout.coding == "corners" else np.divide(spec.size, (grid_columns, grid_rows))
        # Distances and corners may give a size of zero or less, whose logarithm would magnify any error.
        least = cell if head.layout.coding in ("distances", "corners") else 0.01
        columns = [
            predicted.centre / cell,
            np.log(predicted.size.clip(0) + least),
            predicted.objectness,
            predicted.classes,
            predicted.extra,
        ]
        rows.append(np.concatenate(columns, axis=-1, dtype=np.float32).reshape(count * grid_rows * grid_columns, -1))
        anchors.append(np.repeat(np.arange(first, first := first + count), grid_rows * grid_columns))
    return np.concatenate(rows), np.concatenate(anchors)


def _evenly(items: np.ndarray, most: int) -> np.ndarray:
    """An odd step, so that the boxes that are kept do not all lie in one column of the grid."""
    return items[:: -(-len(items) // most) | 1] if len(items) > most else items


@dataclass(frozen=True)
class FeatureSample:
    """Some of an image's `features`: the best boxes first, then boxes of every anchor."""

    boxes: np.ndarray
    anchors: np.ndarray  # of each of those boxes
    columns: np.ndarray
    values: np.ndarray  # [boxes, columns]
    noise: np.ndarray  # [runs, boxes, columns]: how far each run with bf16's rounding is from `values`

    def thinned(self, best: int, boxes_an_anchor: int, classes: range) -> "FeatureSample":
        """With fewer boxes, and fewer of the columns `classes`."""
        others = np.arange(best, len(self.boxes))
        by_anchor = [others[self.anchors[best:] == anchor] for anchor in np.unique(self.anchors[best:])]
        rows = np.concatenate([np.arange(best), *(_evenly(rows, boxes_an_anchor) for rows in by_anchor)])
        is_class = np.isin(self.columns, classes)
        columns = np.union1d(np.flatnonzero(~is_class), _evenly(np.flatnonzero(is_class), _RECORD_CLASSES))
        values, noise = self.values[rows][:, columns], self.noise[:, rows][:, :, columns]
        return FeatureSample(self.boxes[rows], self.anchors[rows], self.columns[columns], values, noise)

    def to_json(self) -> dict[str, Any]:
        """An array is its type, its shape, and its little-endian bytes in base64."""
        arrays = {}
        for name in (field.name for field in fields(self)):
            kind = "<f4" if name in ("values", "noise") else "<i4"
            array = getattr(self, name).astype(kind)
            arrays[name] = [kind, array.shape, base64.b64encode(array.tobytes()).decode()]
        return arrays

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "FeatureSample":
        arrays = {
            name: np.frombuffer(base64.b64decode(text), kind).reshape(shape)
            for name, (kind, shape, text) in record.items()
        }
        return cls(**arrays)


@dataclass(frozen=True)
class Expectation:
    best: np.ndarray  # [boxes, 7]: each of the best boxes' number, class, score, and corners in input pixels
    sample: FeatureSample | None  # None in a record from before there were samples
    prototypes: FeatureSample | None = None  # its "boxes" are pixels

    def to_json(self, spec: Spec) -> dict[str, Any]:
        """For the record."""
        assert self.sample
        sample = self.sample.thinned(len(self.best), _RECORD_BOXES, parts_of(spec)["class"])
        record = {"boxes": self.best.tolist(), "sample": sample.to_json()}
        if self.prototypes:
            record["prototypes"] = self.prototypes.thinned(0, 4 * _RECORD_BOXES, range(0)).to_json()
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Expectation":
        samples = (FeatureSample.from_json(record[key]) if key in record else None for key in ("sample", "prototypes"))
        return cls(np.array(record["boxes"], np.float64).reshape(-1, 7), *samples)


def all_scores(heads: Sequence[np.ndarray], spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Every box, and its score for every class, with no threshold."""
    return reference.decode(heads, spec, Settings(0.0, tree_subset=bool(spec.tree)))


class Case(NamedTuple):
    """An image on which an engine is verified."""

    path: Path
    # Empty for the whole image, padded to the plan's size. "wide" and "tall" are crops, padded only to the stride.
    crop: str = ""
    bits: int | None = None  # the depth of a 16-bit file that states none

    @property
    def name(self) -> str:
        return f"{self.path.name} {self.crop}".strip()

    def frame(self, spec: Spec) -> Frame:
        frame = as_frame(self.path, bits=self.bits)
        if not self.crop:
            return frame
        shape = np.multiply(spec.size, _CROPS[self.crop])
        width, height = np.ceil(shape * min(frame.size / shape)).astype(int).clip(1, frame.size).tolist()
        left = (frame.size[0] - width) // 4 * 2
        top = (frame.size[1] - height) // 4 * 2
        return frame.view((left, top, left + width, top + height))

    def preprocessed(self, frame: Frame, spec: Spec, stride: int) -> tuple[np.ndarray, np.ndarray, Spec]:
        """The network's input, the geometry, and the spec at that input's size."""
        stride = stride if self.crop else 0
        image, geometry = reference.preprocess(frame, spec.size, spec.resize, spec.preprocessing, stride)
        return image, geometry, replace(spec, size=(image.shape[2], image.shape[1]))


def builtin_cases(stride: int) -> list[Case]:
    """The built-in photos; and for a plan that takes any shape, two other shapes."""
    photos = builtin_images()
    crops = [Case(photos[1], "wide"), Case(photos[0], "tall")]
    return [*map(Case, photos), *(crops if stride else [])]


def expect(model: Reference, spec: Spec, case: Case, stride: int = 0, narrow_sums: bool = False) -> Expectation:
    image, _, spec = case.preprocessed(case.frame(spec), spec, stride)
    heads = model(image, None)
    boxes, scores = all_scores(heads, spec)
    top = np.argsort(-scores.max(1), kind="stable")[:BOXES_AN_IMAGE]
    top = top[scores[top].max(1) > 0]
    if not len(top) or not all(np.isfinite(head).all() for head in heads):
        raise VerificationError(
            f"{case.path}: the model itself gives NaN, infinity or no box with any score for it, so no engine can be "
            "checked against it. Check the weights.",
            "model",
        )
    values, anchors = features(heads, spec)
    most = max(_BUILD_VALUES // values.shape[1] // (anchors[-1] + 1), 4)
    finite = np.flatnonzero(np.isfinite(values).all(1))
    rows = np.concatenate([top, *(_evenly(finite[anchors[finite] == anchor], most) for anchor in np.unique(anchors))])
    roundings = [Rounding(seed, narrow_sums) for seed in range(ROUNDED_RUNS)]
    runs = [model(image, rounding) for rounding in roundings]
    rounded = np.stack([features(run, spec)[0][rows] for run in runs])
    sample = FeatureSample(rows, anchors[rows], np.arange(values.shape[1]), values[rows], rounded - values[rows])
    best = np.column_stack([top, scores[top].argmax(1), scores[top].max(1), boxes[top]])
    return Expectation(best, sample, _prototype_sample(heads, runs) if spec.has_masks else None)


def _prototype_sample(heads: Sequence[np.ndarray], rounded_runs: Sequence[Sequence[np.ndarray]]) -> FeatureSample:
    values = prototype_features(heads)
    pixels = _evenly(np.arange(len(values)), _BUILD_VALUES // values.shape[1])
    noise = np.stack([prototype_features(run)[pixels] for run in rounded_runs]) - values[pixels]
    return FeatureSample(pixels, np.zeros_like(pixels), np.arange(values.shape[1]), values[pixels], noise)
