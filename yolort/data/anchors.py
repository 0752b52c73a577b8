"""Anchors by k-means on 1 - IoU."""

from collections.abc import Callable, Sequence

import numpy as np

from yolort.core.preprocessing import Resize, placement
from yolort.data.split import Sample

MOST_BOXES = 20_000  # more are sampled for the fit; the mean IoU is still taken over all
_ITERATIONS = 60


def box_sizes(samples: Sequence[Sample], size: tuple[int, int], resize: Resize) -> np.ndarray:
    """Width and height of every box in pixels of the network's input, [N, 2]."""
    sizes = []
    for sample in samples:
        boxes = sample.xyxy[~sample.crowd]
        sizes.append((boxes[:, 2:] - boxes[:, :2]) / sample.size * fitted_size(sample.size, size, resize))
    return np.concatenate(sizes)


def fitted_size(frame_size: tuple[int, int], size: tuple[int, int], resize: Resize) -> tuple[int, int]:
    """How large a frame is inside the network's input."""
    return placement(frame_size, size, resize)[2:]


def shape_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """IoU of boxes that share a centre, [anchors, N]."""
    shared = np.minimum(anchors[:, :1], sizes[:, 0]) * np.minimum(anchors[:, 1:], sizes[:, 1])
    return shared / (anchors[:, :1] * anchors[:, 1:] + sizes[:, 0] * sizes[:, 1] - shared)


def mean_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    """The mean over the boxes of the IoU with their best anchor."""
    return float(shape_iou(sizes, anchors).max(0).mean())


def fit_anchors(sizes: np.ndarray, k: int, seed: int = 0, restarts: int = 4) -> np.ndarray:
    """`k` anchors from small to large, [k, 2]. With fewer than `k` distinct sizes, some repeat."""
    random = np.random.default_rng(seed)
    if len(sizes) > MOST_BOXES:
        sizes = random.choice(sizes, MOST_BOXES, replace=False)
    sizes = np.asfortranarray(sizes)
    # Neither centre maximises IoU. The mean is the smoother, and the median then improves on it.
    fits = [_refine(sizes, _refine(sizes, _spread(sizes, k, random), np.mean), np.median) for _ in range(restarts)]
    best = max(fits, key=lambda anchors: mean_iou(sizes, anchors))
    return best[np.argsort(best.prod(1), kind="stable")]


def _spread(sizes: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """k-means++ starts."""
    anchors = sizes[random.integers(len(sizes), size=1)]
    while len(anchors) < k:
        weights = (1 - shape_iou(sizes, anchors).max(0)) ** 2 + 1e-12
        anchors = np.vstack([anchors, sizes[random.choice(len(sizes), p=weights / weights.sum())]])
    return anchors


def _refine(sizes: np.ndarray, anchors: np.ndarray, centre: Callable[..., np.ndarray]) -> np.ndarray:
    best, best_iou = anchors, 0.0
    for _ in range(_ITERATIONS):
        overlaps = shape_iou(sizes, anchors)
        if (iou := overlaps.max(0).mean()) > best_iou:
            best, best_iou = anchors, iou
        nearest = overlaps.argmax(0)
        clusters = (sizes[nearest == index] for index in range(len(anchors)))
        moved = np.array([centre(c, axis=0) if len(c) else old for c, old in zip(clusters, anchors, strict=True)])
        if np.allclose(moved, anchors, rtol=1e-3):
            break
        anchors = moved
    return best
