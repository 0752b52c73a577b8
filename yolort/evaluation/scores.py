"""The figures of a report, from ground truth and one `Detections` an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.evaluation.thresholds import Sweep
from yolort.metrics.average_precision import AREAS, ap_by_class, summary
from yolort.metrics.classes import Matched
from yolort.metrics.curves import boxes_to_find, class_curves
from yolort.metrics.overlaps import compare_boxes


def score(matched: Matched, found: Sequence[Detections]) -> dict[str, Any]:
    """COCO's and VOC's scores. Means are over the classes that have boxes, and a score with no boxes is None."""
    samples = matched.samples
    if all((sample.difficult | sample.crowd).all() for sample in samples):
        raise YolortError(
            "no box is left to score: all are crowds, difficult, or in unreadable images. Check the data."
        )
    boxes = np.bincount(boxes_to_find(samples))
    compared = list(map(compare_boxes, samples, found))
    coco = ap_by_class(samples, found, compared)
    classes: list[dict[str, Any]] = [
        {"name": matched.names[k], "boxes": int(boxes[k]), **summary(coco[k])}
        | {"voc07": curve.sampled(11), "voc12": curve.area()}
        for k, (curve,) in class_curves(samples, found).items()
    ]
    by_area = {name: list(ap_by_class(samples, found, compared, areas).values()) for name, areas in AREAS.items()}
    return {
        **summary(np.mean(list(coco.values()), axis=0)),
        **{f"ap_{name}": float(np.mean(values)) if values else None for name, values in by_area.items()},
        **{name: float(np.mean([entry[name] for entry in classes])) for name in ("voc07", "voc12")},
        "images": len(samples),
        "boxes": int(boxes.sum()),
        "classes": classes,
        "unknown_classes": matched.unknown,
    }


def add_thresholds(report: dict[str, Any], overall: Sweep, by_class: dict[int, Sweep], default_conf: float) -> None:
    """Add precision and recall, at the default threshold and at the best one, to what `score` gave."""
    report |= {"default_conf": default_conf, **overall.report(default_conf)}
    for entry, sweep in zip(report["classes"], by_class.values(), strict=True):
        entry |= sweep.report(default_conf)
