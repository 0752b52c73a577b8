"""Detections as labels, and each label in YOLO's and in COCO's form."""

from typing import Any, NamedTuple

import numpy as np

from yolort.common.skeleton import VISIBLE
from yolort.core.detections import Detections
from yolort.core.rotated import corners_of

_SEEN = 2  # a keypoint's visibility, in both formats


class Annotation(NamedTuple):
    class_id: int
    xyxy: list[float]
    polygon: np.ndarray | None = None  # [corners, 2], of a mask or a rotated box
    area: float | None = None  # of that shape
    keypoints: np.ndarray | None = None  # [points, 3]: x, y and visibility, which are all 0 for a doubtful point


def annotations_of(found: Detections, size: tuple[int, int]) -> list[Annotation]:
    """Inside the image, and without those that have no area there."""
    annotations = []
    for index, xyxy in enumerate(found.xyxy.astype(float).clip(0, size * 2).round(3)):
        one = Annotation(int(found.class_id[index]), xyxy.tolist())
        if found.keypoints is not None:
            points = found.keypoints[index].astype(float).round(3)
            one = one._replace(keypoints=np.insert(points[:, :2], 2, _SEEN, axis=1) * (points[:, 2:] >= VISIBLE))
        elif found.xywhr is not None:
            corners = corners_of(found.xywhr[index].astype(float)).clip(0, size).round(3)
            one = one._replace(polygon=corners, area=float(found.xywhr[index, 2:4].prod()))
        elif found.cropped_masks is not None:
            masks = found.cropped_masks
            one = one._replace(polygon=masks.polygon(index), area=int(np.count_nonzero(masks[index])))
        if (xyxy[2:] > xyxy[:2]).all() and one.area != 0:
            annotations.append(one)
    return annotations


def yolo_line(annotation: Annotation, size: tuple[int, int]) -> str:
    low, high = np.reshape(annotation.xyxy, (2, 2))
    pairs = np.stack([(low + high) / 2, high - low]) if annotation.polygon is None else annotation.polygon
    words = [f"{value:.8f}" for value in (pairs / size).ravel()]
    for x, y, visibility in () if annotation.keypoints is None else annotation.keypoints:
        words += [f"{x / size[0]:.8f}", f"{y / size[1]:.8f}", f"{visibility:.0f}"]
    return f"{annotation.class_id} {' '.join(words)}"


def coco_fields(annotation: Annotation) -> dict[str, Any]:
    left, top, right, bottom = annotation.xyxy
    width = round(right - left, 3)
    height = round(bottom - top, 3)
    fields: dict[str, Any] = {
        "category_id": annotation.class_id + 1,
        "bbox": [left, top, width, height],
        "area": round(annotation.area or width * height, 6),
        "iscrowd": 0,
        "segmentation": [] if annotation.polygon is None else [annotation.polygon.ravel().tolist()],
    }
    if annotation.keypoints is not None:
        points = annotation.keypoints.tolist()
        fields["keypoints"] = [value for x, y, visibility in points for value in (x, y, int(visibility))]
        fields["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    return fields
