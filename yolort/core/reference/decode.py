"""Decode in plain NumPy. Boxes are numbered by head, then anchor, then row, then column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolort.core.heads import Extra, Head
from yolort.core.rotated import axes_of
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.core.tree import Tree


class Predictions(NamedTuple):
    """One head's values by box, [anchors, rows, columns, ...], with the box decoded."""

    centre: np.ndarray  # in input pixels
    size: np.ndarray
    objectness: np.ndarray  # as the network gave it; 1 where it has none
    classes: np.ndarray
    extra: np.ndarray  # as the network gave it; with no values where it has none


def logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def angle_of(values: np.ndarray, extra: Extra) -> np.ndarray:
    return (logistic(values) if extra.logistic else values) * extra.scale + extra.offset


@np.errstate(all="ignore")
def predictions(tensor: np.ndarray, head: Head, input_size: tuple[int, int]) -> Predictions:
    """From one image's [channels, rows, columns], in that array's own type."""
    rows, columns = tensor.shape[1:]
    values = tensor.reshape(len(head.anchors), -1, rows, columns).transpose(0, 2, 3, 1)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).astype(tensor.dtype)
    cell_size = np.array([input_size[0] / columns, input_size[1] / rows], tensor.dtype)
    layout = head.layout
    values, extra = np.split(values, [values.shape[-1] - (head.extra.channels if head.extra else 0)], axis=-1)
    box, classes = values[..., : 4 * head.bins], values[..., head.first_class :]
    objectness = values[..., 4:5] if layout.has_objectness else np.ones_like(box[..., :1])
    if layout.coding == "corners":
        return Predictions((box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2], objectness, classes, extra)
    if layout.coding == "distances":
        if head.bins > 1:
            box = softmax(box.reshape(*box.shape[:-1], 4, head.bins)) @ np.arange(head.bins, dtype=tensor.dtype)
        before, after = box[..., :2], box[..., 2:]
        offset = (after - before) / 2 * cell_size
        if head.extra and head.extra.kind == "angle":
            offset = (offset[..., None] * axes_of(angle_of(extra[..., 0], head.extra))).sum(-2)
        return Predictions((cells + 0.5) * cell_size + offset, (before + after) * cell_size, objectness, classes, extra)
    anchors = np.array(head.anchors, tensor.dtype)[:, None, None] * (1 if layout.anchors == "pixels" else cell_size)
    shares = _probabilities(box, head)
    offset = box[..., :2] if layout.coding == "free" else head.scale_xy * shares[..., :2] - (head.scale_xy - 1) / 2
    size = np.square(2 * shares[..., 2:]) if layout.coding == "squared" else np.exp(box[..., 2:])
    return Predictions((cells + offset) * cell_size, size * anchors, objectness, classes, extra)


def _probabilities(values: np.ndarray, head: Head) -> np.ndarray:
    return values if head.layout.activated else logistic(values)


def _tree_probabilities(logits: np.ndarray, tree: Tree) -> np.ndarray:
    """Each class's softmax among its siblings, times its parent's probability."""
    result = np.empty_like(logits)
    for group in tree.groups:
        parent = tree.parents[group.start]
        result[..., group] = softmax(logits[..., group]) * (result[..., parent, None] if parent >= 0 else 1)
    return result


def _descend(probabilities: np.ndarray, tree: Tree, threshold: float) -> np.ndarray:
    label = np.full(probabilities.shape[:-1], -1)
    for group in tree.groups:
        parent, siblings = tree.parents[group.start], probabilities[..., group]
        goes_down = (label == parent) & ((siblings.max(-1) > threshold) | (parent < 0))
        label = np.where(goes_down, group.start + siblings.argmax(-1), label)
    return label


def _only(scores: np.ndarray, label: np.ndarray) -> np.ndarray:
    return np.where(np.arange(scores.shape[-1]) == label[..., None], scores, 0)


def _scores(predicted: Predictions, head: Head, spec: Spec, settings: Settings) -> np.ndarray:
    objectness = _probabilities(predicted.objectness, head) if head.layout.has_objectness else predicted.objectness
    logits = predicted.classes
    if spec.tree:
        probabilities = _tree_probabilities(logits, spec.tree)
        if not settings.tree_subset:
            label = _descend(probabilities, spec.tree, settings.tree_conf)
            return _only(np.broadcast_to(objectness, logits.shape), label)
        scores = objectness * probabilities
        scores = np.where(scores > np.array(settings.conf, np.float32), scores, 0)
        return scores if settings.multi_label else _only(scores, scores.argmax(-1))
    scores = objectness * (softmax(logits) if head.layout.softmax else _probabilities(logits, head))
    return scores if settings.multi_label else _only(scores, np.where(np.isnan(logits), -np.inf, logits).argmax(-1))


@np.errstate(all="ignore")
def decode(heads: Sequence[np.ndarray], spec: Spec, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Every box of one image, [boxes, 4] in input pixels, and its scores, [boxes, classes]; 0 where they fail.

    A rotated box is given before it is turned about its centre.
    """
    all_boxes, all_scores = [], []
    for tensor, head in zip(heads[: len(spec.heads)], spec.heads, strict=True):
        predicted = predictions(tensor.astype(np.float32), head, spec.size)
        corners = predicted.centre - predicted.size / 2, predicted.centre + predicted.size / 2
        all_boxes.append(np.concatenate(corners, axis=-1).reshape(-1, 4))
        all_scores.append(_scores(predicted, head, spec, settings).reshape(-1, spec.classes))
    boxes, scores = np.concatenate(all_boxes), np.concatenate(all_scores)
    passes = (
        (scores > np.array(settings.conf, np.float32)) & np.isfinite(scores) & np.isfinite(boxes).all(-1, keepdims=True)
    )
    return boxes, np.where(passes, scores, 0)
