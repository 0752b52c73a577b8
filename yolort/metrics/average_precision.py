"""COCO's rule for matching boxes, and its AP, in NumPy. The figures equal those of pycocotools."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.core.spec import Spec
from yolort.data.split import Sample
from yolort.metrics.curves import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, curves_from_outcomes
from yolort.metrics.overlaps import Comparison, compare_boxes, compare_keypoints, compare_masks

CONF, IOU = 0.005, 0.45  # what Darknet scores with
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
COCO_DETECTIONS = 100
COCO_POSES = 20
ANY_AREA = (0, np.inf)
AREAS = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # both ends are included


class Matches(NamedTuple):
    """One image's detections against its ground truth. Both are [IoU thresholds, detections]."""

    outcomes: np.ndarray
    boxes: np.ndarray  # the ground-truth box that the detection took, or -1


def scoring_iou(spec: Spec) -> float:
    return IOU if spec.postprocessing.nms else 1.0


def average_precision(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, float]:
    """COCO's "ap", "ap50" and "ap75", from 0 to 1, for one result an image. Means are over the classes with boxes."""
    if all((sample.difficult | sample.crowd).all() for sample in samples):
        raise YolortError("the images have no box to score. Check their labels, and that they open.")
    return summary(np.mean(list(ap_by_class(samples, found).values()), axis=0))


def compare_shapes(sample: Sample, found: Detections) -> Comparison | None:
    """Of masks or keypoints, if the model gives them and the image's labels were read for them."""
    if found.cropped_masks is not None and sample.outlines is not None:
        return compare_masks(sample, found)
    if found.keypoints is not None and sample.keypoints is not None:
        return compare_keypoints(sample, found)
    return None


def shape_precision(
    samples: Sequence[Sample], found: Sequence[Detections], compared: Sequence[Comparison | None]
) -> dict[str, float]:
    """COCO's "mask_ap" and "mask_ap50", or the same of keypoints. Empty where no object is labelled with them."""
    comparisons = [one for one in compared if one]
    if not comparisons:
        return {}
    has_keypoints = samples[0].keypoints is not None
    scored = [replace(sample, difficult=sample.difficult | ~sample.has_shapes()) for sample in samples]
    by_class = ap_by_class(scored, found, comparisons, most=COCO_POSES if has_keypoints else COCO_DETECTIONS)
    if not by_class:
        return {}
    scores = summary(np.mean(list(by_class.values()), axis=0))
    return {f"{'keypoint' if has_keypoints else 'mask'}_{name}": scores[name] for name in ("ap", "ap50")}


def summary(by_threshold: np.ndarray) -> dict[str, float]:
    """The named scores, from the AP at each of `IOU_THRESHOLDS`."""
    return {"ap": float(by_threshold.mean()), "ap50": float(by_threshold[0]), "ap75": float(by_threshold[5])}


def ap_by_class(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    compared: Sequence[Comparison] | None = None,
    areas: tuple[float, float] = ANY_AREA,
    most: int = COCO_DETECTIONS,
) -> dict[int, np.ndarray]:
    """The AP at each of `IOU_THRESHOLDS`, for each class that has boxes with an area in this range.

    `most` detections of a class count in an image, unless the data is so dense that it could then never score 1.
    """
    densest = max(int(np.bincount(sample.class_id[~_ignored(sample, ANY_AREA)]).max(initial=0)) for sample in samples)
    limit = most if densest <= most else None
    images = zip(samples, found, compared or map(compare_boxes, samples, found), strict=True)
    outcomes = [match(sample, one, IOU_THRESHOLDS, areas, limit, table).outcomes for sample, one, table in images]
    wanted = np.concatenate([sample.class_id[~_ignored(sample, areas)] for sample in samples])
    return {
        k: np.array([curve.precision_at(RECALLS).mean() for curve in curves])
        for k, curves in curves_from_outcomes(wanted, found, outcomes).items()
    }


def _ignored(sample: Sample, areas: tuple[float, float]) -> np.ndarray:
    return sample.difficult | sample.crowd | (sample.area < areas[0]) | (sample.area > areas[1])


def match(
    sample: Sample,
    found: Detections,
    thresholds: np.ndarray,
    areas: tuple[float, float] = ANY_AREA,
    most: int | None = None,
    compared: Comparison | None = None,
) -> Matches:
    """From the most confident down, each detection takes its best box that is still free.

    Args:
        thresholds: the IoU that a match needs, rising.
        areas: ground truth outside this range is ignored, as are the detections outside it that match nothing.
        most: the detections of a class that count.
        compared: by default, their boxes.
    """
    iou, area = compared or compare_boxes(sample, found)
    iou = iou.copy()
    unmatched = np.where((area < areas[0]) | (area > areas[1]), IGNORED, FALSE_POSITIVE).astype(np.int8)
    outcomes = np.tile(unmatched, (len(thresholds), 1))
    matched = np.full(outcomes.shape, -1)
    order = np.argsort(-found.confidence, kind="stable")
    for class_id in np.flatnonzero(np.bincount(found.class_id) > most) if most else ():
        surplus = order[found.class_id[order] == class_id][most:]
        outcomes[:, surplus], iou[surplus] = IGNORED, 0
    ignored = _ignored(sample, areas)
    taken = np.zeros((len(thresholds), len(sample.xyxy)), bool)
    for detection in order[iou[order].max(1, initial=0) >= thresholds[0]]:
        # As in pycocotools, boxes that count come before ignored ones, and the later of two equal boxes wins.
        boxes = np.lexsort((iou[detection], ~ignored))[::-1]
        free = (iou[detection, boxes] >= thresholds[:, None]) & ~taken[:, boxes]
        passed = np.flatnonzero(free.any(1))
        matched[passed, detection] = best = boxes[free[passed].argmax(1)]
        outcomes[passed, detection] = np.where(ignored[best], IGNORED, TRUE_POSITIVE)
        taken[passed, best] = ~sample.crowd[best]
    return Matches(outcomes, matched)
