"""COCO's AP, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.data.split import Sample
from yolort.evaluation.average_precision import scored_detections


def coco_scores(
    samples: Sequence[Sample], found: Sequence[Detections], classes: Sequence[int]
) -> tuple[dict[str, float | None], dict[int, dict[str, float | None]]]:
    """The summary, and AP and AP50 for each of `classes` (in rising order). A score with no boxes behind it is None."""
    try:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    except ImportError as error:
        raise YolortError("scoring needs pycocotools. Install it: pip install pycocotools") from error

    def indexed(annotations: list[dict[str, Any]]) -> Any:
        index = COCO()
        index.dataset = {
            "images": [{"id": image} for image in range(len(samples))],
            "categories": [{"id": k} for k in classes],
            "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
        }
        index.createIndex()
        return index

    truths, detections = [], []
    for image, (sample, one) in enumerate(zip(samples, found, strict=True)):
        # pycocotools ignores a box whose area is out of range, which is just what "difficult" asks for.
        area = np.where(sample.difficult, -1, sample.area)
        truths += _entries(image, sample.xyxy, category_id=sample.class_id, area=area, iscrowd=sample.crowd)
        area = (one.xyxy[:, 2:] - one.xyxy[:, :2]).prod(1)
        detections += _entries(image, one.xyxy, category_id=one.class_id, area=area, score=one.confidence)
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(indexed(truths), indexed(detections), "bbox")
        scorer.params.maxDets = [scored_detections(samples, found)]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0]  # [IoU threshold, recall, class, area range]
    everything = precision[..., 0]
    summary = {"ap": _mean(everything), "ap50": _mean(everything[0]), "ap75": _mean(everything[5])}
    summary |= {f"ap_{name}": _mean(precision[..., at]) for at, name in enumerate(("small", "medium", "large"), 1)}
    return summary, {
        k: {"ap": _mean(everything[..., at]), "ap50": _mean(everything[0, :, at])} for at, k in enumerate(classes)
    }


def _entries(image: int, xyxy: np.ndarray, **columns: np.ndarray) -> list[dict[str, Any]]:
    columns["bbox"] = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def _mean(precision: np.ndarray) -> float | None:
    counted = precision[precision > -1]
    return float(counted.mean()) if counted.size else None
