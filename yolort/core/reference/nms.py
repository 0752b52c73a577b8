"""Greedy NMS in plain NumPy."""

from collections.abc import Callable

import numpy as np

from yolort.core.rotated import probiou
from yolort.core.settings import Settings

_CHUNK = 2048  # candidates at a time, so that those after the last detection cost nothing but their sorting


@np.errstate(all="ignore")
def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of corner boxes that broadcast against each other."""
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return shared / (area_a + area_b - shared)


@np.errstate(all="ignore")
def _overlap(a: np.ndarray, b: np.ndarray, diou_beta: float) -> np.ndarray:
    if not diou_beta:
        return box_iou(a, b)
    between = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    around = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    return box_iou(a, b) - (np.square(between).sum(-1) / np.square(around).sum(-1)) ** diou_beta


@np.errstate(all="ignore")
def to_source(boxes: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    return (boxes - np.tile(geometry[2:4], 2)) * np.tile(geometry[:2], 2)


def clip(boxes: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    return boxes.clip(0, np.tile(geometry[4:], 2))


def nms(
    boxes: np.ndarray, scores: np.ndarray, geometry: np.ndarray, settings: Settings, diou_beta: float = 0.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners, confidences and classes of one image, from what `decode` gives."""
    in_source = to_source(boxes, geometry)
    box, label = upright_nms(in_source, scores, settings, diou_beta)
    return clip(in_source[box], geometry), scores[box, label], label


def upright_nms(
    xyxy: np.ndarray, scores: np.ndarray, settings: Settings, diou_beta: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The box and the class of each detection."""
    return _greedy(scores, settings, lambda one, others: _overlap(xyxy[one], xyxy[others], diou_beta))


def rotated_nms(xywhr: np.ndarray, scores: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Likewise. Probiou is the same in input pixels and in source pixels."""
    return _greedy(scores, settings, lambda one, others: probiou(xywhr[one], xywhr[others]))


def _greedy(
    scores: np.ndarray, settings: Settings, overlap_of: Callable[[int, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    box, label = scores.nonzero()
    order = np.argsort(-scores[box, label], kind="stable")
    box, label = box[order], label[order]

    def survivors(left: np.ndarray, winner: int) -> np.ndarray:
        rivals = np.flatnonzero((label[left] == label[winner]) | settings.agnostic)
        overlap = overlap_of(box[winner], box[left[rivals]])
        return np.delete(left, rivals[overlap > settings.iou])

    kept: list[int] = []
    for start in range(0, len(box), _CHUNK):
        if len(kept) == settings.max_det:
            break
        left = np.arange(start, min(start + _CHUNK, len(box)))
        for winner in kept:
            left = survivors(left, winner)
        while len(left) and len(kept) < settings.max_det:
            kept.append(int(left[0]))
            left = survivors(left[1:], kept[-1])
    return box[kept], label[kept]
