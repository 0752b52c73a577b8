"""Precision against recall, the ways to sum a curve up, and Pascal VOC's rule for matching boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolort.core.detections import Detections
from yolort.data.split import Sample
from yolort.metrics.overlaps import compare_boxes

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, -1, 0  # the outcomes of a detection


class Curve(NamedTuple):
    """One point for each detection, from the most confident down."""

    recall: np.ndarray
    precision: np.ndarray

    def envelope(self) -> np.ndarray:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def precision_at(self, recall: np.ndarray) -> np.ndarray:
        return np.append(self.envelope(), 0)[np.searchsorted(self.recall, recall)]

    def area(self) -> float:
        """AP as VOC counts it from 2010 on."""
        return float(np.diff(self.recall, prepend=0) @ self.envelope())

    def sampled(self, points: int) -> float:
        """AP as the mean over evenly spaced recalls: 11 for VOC07."""
        return float(self.precision_at(np.arange(points) / (points - 1)).mean())


def class_curves(
    samples: Sequence[Sample], found: Sequence[Detections], thresholds: Sequence[float] = (0.5,)
) -> dict[int, list[Curve]]:
    """For each class that has boxes to find, its curve at each IoU threshold by VOC's rule."""
    outcomes = [_voc_outcomes(sample, one, thresholds) for sample, one in zip(samples, found, strict=True)]
    return curves_from_outcomes(boxes_to_find(samples), found, outcomes)


def boxes_to_find(samples: Sequence[Sample]) -> np.ndarray:
    """The class id of each ground-truth box that is neither difficult nor a crowd."""
    return np.concatenate([sample.class_id[~(sample.difficult | sample.crowd)] for sample in samples])


def curves_from_outcomes(
    wanted: np.ndarray, found: Sequence[Detections], by_image: Sequence[np.ndarray]
) -> dict[int, list[Curve]]:
    """Each class's curve at each threshold, from the `wanted` class ids and each image's outcomes."""
    outcomes = np.concatenate(by_image, axis=1)
    order = np.argsort(-np.concatenate([one.confidence for one in found]), kind="stable")
    outcomes, class_id = outcomes[:, order], np.concatenate([one.class_id for one in found])[order]
    curves = {}
    for k, total in zip(*np.unique(wanted, return_counts=True), strict=True):
        hits = [np.cumsum(row[row != IGNORED] == TRUE_POSITIVE) for row in outcomes[:, class_id == k]]
        curves[int(k)] = [Curve(count / total, count / np.arange(1, len(count) + 1)) for count in hits]
    return curves


def _voc_outcomes(sample: Sample, found: Detections, thresholds: Sequence[float]) -> np.ndarray:
    """[thresholds, detections]. A detection can match only its nearest box, even where that one is taken."""
    outcomes = np.full((len(thresholds), len(found.xyxy)), FALSE_POSITIVE, np.int8)
    if not len(sample.xyxy):
        return outcomes
    table = compare_boxes(sample, found).overlaps
    iou, in_crowd = table * ~sample.crowd, (table * sample.crowd).max(1)
    nearest, best = iou.argmax(1), iou.max(1)
    order = np.argsort(-found.confidence, kind="stable")
    for row, threshold in zip(outcomes, thresholds, strict=True):
        close = order[best[order] >= threshold]
        row[in_crowd >= threshold] = IGNORED
        row[close[np.unique(nearest[close], return_index=True)[1]]] = TRUE_POSITIVE
        row[close[sample.difficult[nearest[close]]]] = IGNORED
    return outcomes
