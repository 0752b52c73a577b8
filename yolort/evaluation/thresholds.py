"""What a confidence threshold costs and gains: precision, recall and mistakes, with matches at an IoU of 0.5."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolort.core.detections import Detections
from yolort.data.split import Sample
from yolort.metrics.average_precision import match
from yolort.metrics.curves import FALSE_POSITIVE, TRUE_POSITIVE, boxes_to_find
from yolort.metrics.overlaps import compare_boxes

MATCH_IOU = 0.5
BACKGROUND = -1  # the true class of a false alarm, and the detected class of a miss


class Sweep(NamedTuple):
    """Counts of the detections above each confidence threshold."""

    conf: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    boxes: int

    @property
    def precision(self) -> np.ndarray:
        """NaN where nothing is detected."""
        detections = self.hits + self.false_alarms
        return self.hits / np.where(detections > 0, detections, np.nan)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.boxes

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.hits + self.false_alarms + self.boxes)

    def best(self) -> int | None:
        """The index of the highest F1; the middle one of several, which leaves a margin. None if nothing is found."""
        equal = np.flatnonzero(self.f1 == self.f1.max())
        return int(equal[len(equal) // 2]) if self.hits.any() else None

    def report(self, default_conf: float) -> dict[str, float | None]:
        """Precision, recall and F1 at the default threshold, and at the best one."""

        def value(column: np.ndarray, index: int | None) -> float | None:
            return None if index is None or np.isnan(column[index]) else float(column[index])

        default, best = int(np.searchsorted(self.conf, default_conf)), self.best()
        columns = {"precision": self.precision, "recall": self.recall, "f1": self.f1}
        return {name: value(column, default) for name, column in columns.items()} | {
            f"best_{name}": value(column, best) for name, column in ({"conf": self.conf} | columns).items()
        }


def sweeps(
    samples: Sequence[Sample], found: Sequence[Detections], lowest_conf: float, default_conf: float
) -> tuple[Sweep, dict[int, Sweep]]:
    """For all detections together, and for each class with boxes. Thresholds go up from `lowest_conf` by 0.01."""
    conf = np.union1d(np.arange(1, 100) / 100, [lowest_conf, default_conf])
    conf = conf[conf >= lowest_conf]
    pairs = zip(samples, found, strict=True)
    outcomes = np.concatenate([match(sample, one, np.array([MATCH_IOU])).outcomes[0] for sample, one in pairs])
    confidence = np.concatenate([one.confidence for one in found]).astype(np.float32)
    class_id, wanted = np.concatenate([one.class_id for one in found]), boxes_to_find(samples)

    def above(rows: np.ndarray) -> np.ndarray:  # a strict > in float32, as in the detector
        return rows.sum() - np.searchsorted(np.sort(confidence[rows]), conf.astype(np.float32), side="right")

    hit, false_alarm = outcomes == TRUE_POSITIVE, outcomes == FALSE_POSITIVE
    return Sweep(conf, above(hit), above(false_alarm), len(wanted)), {
        int(k): Sweep(conf, above(hit & (class_id == k)), above(false_alarm & (class_id == k)), int(boxes))
        for k, boxes in zip(*np.unique(wanted, return_counts=True), strict=True)
    }


def confusions(sample: Sample, found: Detections) -> Counter[tuple[int, int]]:
    """How often each (true class, detected class) occurs in an image. A box's own class has the first claim on it."""
    outcomes, taken = (rows[0] for rows in match(sample, found, np.array([MATCH_IOU])))
    pairs = Counter((k, k) for k in found.class_id[outcomes == TRUE_POSITIVE].tolist())
    missed = ~(sample.difficult | sample.crowd)
    missed[taken[taken >= 0]] = False
    wrong = found[outcomes == FALSE_POSITIVE]
    as_one_class = replace(sample, class_id=0 * sample.class_id), replace(wrong, class_id=0 * wrong.class_id)
    for iou, detected in zip(compare_boxes(*as_one_class).overlaps, wrong.class_id.tolist(), strict=True):
        true_class = BACKGROUND
        if (iou * missed).max(initial=0) >= MATCH_IOU:
            box = (iou * missed).argmax()
            true_class, missed[box] = int(sample.class_id[box]), False
        pairs[true_class, detected] += 1
    pairs.update((k, BACKGROUND) for k in sample.class_id[missed].tolist())
    return pairs
