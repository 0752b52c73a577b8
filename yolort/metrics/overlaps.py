"""How much each detection overlaps each ground-truth object. Each table is [detections, objects], 0 between classes."""

from typing import Any, NamedTuple

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.skeleton import SIGMAS
from yolort.core.detections import Detections
from yolort.core.rotated import axes_of
from yolort.data.split import Sample


class Comparison(NamedTuple):
    overlaps: np.ndarray
    areas: np.ndarray  # of the detections, for COCO's small, medium and large


def compare_boxes(sample: Sample, found: Detections) -> Comparison:
    """The IoU, or for a crowd the share of the detection inside it. Rotated boxes are compared as polygons."""
    boxes = found.xyxy.astype(np.float64)
    rows, columns = np.nonzero(found.class_id[:, None] == sample.class_id)
    truths = sample.xyxy[columns]
    sides = np.minimum(boxes[rows, 2:], truths[:, 2:]) - np.maximum(boxes[rows, :2], truths[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    truth_areas = (truths[:, 2:] - truths[:, :2]).prod(1)
    if found.xywhr is not None:
        xywhr = found.xywhr.astype(np.float64)
        areas = xywhr[:, 2] * xywhr[:, 3]
        for column in np.unique(columns[shared > 0]):
            pairs = (columns == column) & (shared > 0)
            polygon = _polygon_of(sample, column)
            shared[pairs] = _area_inside(polygon, xywhr[rows[pairs]])
            truth_areas[pairs] = _area(polygon)
    overlaps = np.zeros((len(boxes), len(sample.xyxy)))
    union = np.where(sample.crowd[columns], areas[rows], areas[rows] + truth_areas - shared)
    overlaps[rows, columns] = shared / union.clip(1e-12)
    return Comparison(overlaps, areas)


def _polygon_of(sample: Sample, index: int) -> np.ndarray:
    """An object's one polygon, or else its box."""
    outline = sample.outlines[index] if sample.outlines else None
    if isinstance(outline, list) and len(outline) == 1:
        return outline[0]
    return sample.xyxy[index, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def _area(polygons: np.ndarray) -> np.ndarray:
    following = np.roll(polygons, -1, axis=-2)
    return abs((polygons[..., 0] * following[..., 1] - polygons[..., 1] * following[..., 0]).sum(-1)) / 2


@np.errstate(all="ignore")
def _area_inside(polygon: np.ndarray, xywhr: np.ndarray) -> np.ndarray:
    """Of a polygon in each box. Its sides are cut where they cross the box's lines, and then pressed into the box."""
    starts = (polygon - xywhr[:, None, :2]) @ axes_of(xywhr[:, 4]).swapaxes(1, 2)
    steps = np.roll(starts, -1, axis=1) - starts
    half = abs(xywhr[:, None, 2:4]) / 2
    crossings = np.concatenate([0 * starts[..., :1], (half - starts) / steps, (-half - starts) / steps], -1)
    shares = np.sort(np.nan_to_num(crossings).clip(0, 1))
    points = starts[:, :, None] + shares[..., None] * steps[:, :, None]
    return _area(points.reshape(len(xywhr), -1, 2).clip(-half, half))


def compare_masks(sample: Sample, found: Detections) -> Comparison:
    """The IoU of the pixels, with polygons filled as pycocotools fills them."""
    from pycocotools import mask as coco

    masks = found.cropped_masks
    assert masks is not None
    width, height = sample.size
    truths = [_encoded_truth(sample, index) for index in range(len(sample.xyxy))]
    overlaps = np.zeros((len(found), len(truths)))
    rows = np.flatnonzero(np.isin(found.class_id, sample.class_id))
    if len(rows):
        encoded = coco.frPyObjects([masks.rle(int(row), sample.size) for row in rows], height, width)
        overlaps[rows] = coco.iou(encoded, truths, sample.crowd.tolist())
    return Comparison(overlaps * (found.class_id[:, None] == sample.class_id), np.array(masks.areas()))


def _encoded_truth(sample: Sample, index: int) -> Any:
    from pycocotools import mask as coco

    width, height = sample.size
    outline = sample.outlines[index] if sample.outlines else None
    if isinstance(outline, dict):
        return outline if isinstance(outline["counts"], str) else coco.frPyObjects(outline, height, width)
    polygons = [polygon.ravel().tolist() for polygon in outline or [_polygon_of(sample, index)]]
    return coco.merge(coco.frPyObjects(polygons, height, width))


def compare_keypoints(sample: Sample, found: Detections) -> Comparison:
    """COCO's object keypoint similarity. For other points than COCO's 17, each has a sigma of one over their number."""
    if sample.keypoints is None or found.keypoints is None:
        raise YolortError(f"{sample.image}: has no keypoints to score.")
    count = found.keypoints.shape[1]
    sigmas = np.array(SIGMAS) if count == len(SIGMAS) else np.full(count, 1 / count)
    points = found.keypoints[..., :2].astype(np.float64)
    overlaps = np.zeros((len(found), len(sample.xyxy)))
    for index, (truth, box) in enumerate(zip(sample.keypoints, sample.xyxy, strict=True)):
        labelled = truth[:, 2] > 0
        errors = points - truth[:, :2]
        if not labelled.any():  # such an object is ignored, along with the detections that lie near it
            sides = box[2:] - box[:2]
            errors = points - points.clip(box[:2] - sides, box[2:] + sides)
            labelled = ~labelled
        similarity = np.exp(-np.square(errors).sum(-1) / (8 * sigmas**2 * sample.area[index]))
        overlaps[:, index] = similarity[:, labelled].mean(1)
    return Comparison(overlaps * (found.class_id[:, None] == sample.class_id), np.ptp(points, axis=1).prod(1))
