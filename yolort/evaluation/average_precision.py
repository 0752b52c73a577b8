"""COCO's AP in NumPy: the figures of `yolort val`, for training and int8, which must also run without pycocotools."""

from collections.abc import Sequence

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.data.split import Sample
from yolort.evaluation.curves import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, curves_from_outcomes, overlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
COCO_DETECTIONS = 100


def average_precision(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, float]:
    """COCO's "ap", "ap50" and "ap75", from 0 to 1, for one result an image. Means are over the classes with boxes."""
    if all((sample.difficult | sample.crowd).all() for sample in samples):
        raise YolortError("the images have no box to score. Check their labels, and that they open.")
    most = scored_detections(samples, found)
    outcomes = [_coco_outcomes(sample, one, most) for sample, one in zip(samples, found, strict=True)]
    by_class = curves_from_outcomes(samples, found, outcomes).values()
    by_threshold = np.mean([[curve.precision_at(RECALLS).mean() for curve in curves] for curves in by_class], axis=0)
    return {"ap": float(by_threshold.mean()), "ap50": float(by_threshold[0]), "ap75": float(by_threshold[5])}


def scored_detections(samples: Sequence[Sample], found: Sequence[Detections]) -> int:
    """How many detections of a class count in an image. Data too dense for COCO's 100 could never score 1."""
    densest = max(int(np.bincount(sample.class_id).max(initial=0)) for sample in samples)
    return COCO_DETECTIONS if densest <= COCO_DETECTIONS else max(densest, *(len(one.xyxy) for one in found))


def _coco_outcomes(sample: Sample, found: Detections, most: int) -> np.ndarray:
    """[thresholds, detections]. From the most confident down, each detection takes its best box that is still free."""
    outcomes = np.full((len(IOU_THRESHOLDS), len(found.xyxy)), FALSE_POSITIVE, np.int8)
    order = np.argsort(-found.confidence, kind="stable")
    iou = overlaps(sample, found)
    for class_id in np.flatnonzero(np.bincount(found.class_id) > most):
        surplus = order[found.class_id[order] == class_id][most:]
        outcomes[:, surplus], iou[surplus] = IGNORED, 0
    ignored = sample.difficult | sample.crowd
    taken = np.zeros((len(IOU_THRESHOLDS), len(sample.xyxy)), bool)
    for detection in order[iou[order].max(1, initial=0) >= IOU_THRESHOLDS[0]]:
        # As in pycocotools, boxes that count come before ignored ones, and the later of two equal boxes wins.
        boxes = np.lexsort((iou[detection], ~ignored))[::-1]
        free = (iou[detection, boxes] >= IOU_THRESHOLDS[:, None]) & ~taken[:, boxes]
        thresholds = np.flatnonzero(free.any(1))
        best = boxes[free[thresholds].argmax(1)]
        outcomes[thresholds, detection] = np.where(ignored[best], IGNORED, TRUE_POSITIVE)
        taken[thresholds, best] = ~sample.crowd[best]
    return outcomes
