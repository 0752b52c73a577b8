"""The task-aligned loss in plain torch, with autograd for its gradient. docs/loss.md defines it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from yolort.core.heads import Head
from yolort.core.spec import Spec
from yolort.ops.loss_config import AlignedLossConfig
from yolort.ops.losses import Loss
from yolort.ops.reference.boxes import box_iou, by_box, centre_distance, corners, layout

_LEAST_SIDE = 16  # pixels, as which a smaller truth counts when its candidates are found


class _Predictions(NamedTuple):
    """Every box of every head."""

    entries: Tensor  # [batch, boxes, entries]
    xyxy: Tensor  # [batch, boxes, 4] in input pixels
    centres: Tensor  # [boxes, 2], of their cells
    cell_sizes: Tensor  # [boxes, 2]


def _predictions(tensor: Tensor, head: Head, size: tuple[int, int]) -> _Predictions:
    values = by_box(tensor, head)
    cells, cell_size, anchors = layout(values, head, size)
    centres = (cells + 0.5) * cell_size
    box = values[..., : 4 * head.bins]
    if head.layout.coding == "distances":
        if head.bins > 1:
            box = box.unflatten(-1, (4, head.bins)).softmax(-1) @ torch.arange(head.bins).to(box)
        xyxy = torch.cat([centres - box[..., :2] * cell_size, centres + box[..., 2:] * cell_size], -1)
    else:
        shares = box.sigmoid()
        offset = (
            box[..., :2] if head.layout.coding == "free" else head.scale_xy * shares[..., :2] - (head.scale_xy - 1) / 2
        )
        sides = (2 * shares[..., 2:]).square() if head.layout.coding == "squared" else box[..., 2:].exp()
        xyxy = corners((cells + offset) * cell_size, sides * anchors)
    centres = centres.expand(len(head.anchors), -1, -1, -1).flatten(0, 2)
    return _Predictions(values.flatten(1, 3), xyxy.flatten(1, 3), centres, cell_size.expand_as(centres))


def _ciou(boxes: Tensor, truths: Tensor) -> Tensor:
    """The weight of the aspect term is held constant."""
    iou = box_iou(boxes, truths)
    own, wanted = (((one[..., 2] - one[..., 0]) / (one[..., 3] - one[..., 1])).atan() for one in (boxes, truths))
    aspect = (own - wanted).square() * 4 / math.pi**2
    return iou - centre_distance(boxes, truths) - aspect * (aspect / (1 - iou + aspect + 1e-6)).detach()


def _is_valid(truths: Tensor, classes: int) -> Tensor:
    label, centre, sides, weight = truths[..., 0], truths[..., 1:3], truths[..., 3:5], truths[..., 5]
    is_class = (label >= 0) & (label < classes) & (label == label.floor()) & (weight >= 0) & (weight <= 1e6)
    return is_class & ((centre >= 0) & (centre <= 1) & (sides >= 1e-6) & (sides <= 1.001)).all(-1)


@torch.no_grad()
def _targets(
    found: _Predictions, scores: Tensor, xyxy: Tensor, labels: Tensor, valid: Tensor, config: AlignedLossConfig
) -> Tensor:
    """[batch, truths, boxes]: each box's target, at the truth that it is assigned to."""
    middle = (xyxy[..., :2] + xyxy[..., 2:]) / 2
    reach = (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=_LEAST_SIDE) / 2
    is_candidate = ((found.centres - middle[:, :, None]).abs() < reach[:, :, None]).all(-1) & valid[..., None]
    overlap = _ciou(found.xyxy[:, None], xyxy[:, :, None]).nan_to_num(0).clamp(min=0) * is_candidate
    alignment = scores.mT.gather(1, labels[..., None].expand_as(overlap)).sqrt() * overlap**6
    best = alignment.topk(min(config.candidates, alignment.shape[2])).indices
    claimed = torch.zeros_like(is_candidate).scatter_(2, best, True) & (alignment > 0)
    nearest = torch.zeros_like(claimed).scatter_(1, overlap.argmax(1, keepdim=True), True)
    won = torch.where(claimed.sum(1, keepdim=True) > 1, nearest, claimed)
    if config.one_to_one:
        won &= torch.zeros_like(won).scatter_(2, (alignment * won).argmax(2, keepdim=True), True)
    alignment = alignment * won
    return alignment * (overlap * won).amax(2, keepdim=True) / (alignment.amax(2, keepdim=True) + 1e-9)


def _distance_term(logits: Tensor, wanted: Tensor, bins: int, cell_shares: Tensor) -> Tensor:
    """Of each positive. `wanted` are its four distances in cells, and `cell_shares` a cell's size over the input's."""
    if bins == 1:
        return ((logits - wanted).abs() * cell_shares.repeat(1, 2)).mean(1)
    shares = (1 - (wanted.clamp(0, bins - 1.01)[..., None] - torch.arange(bins).to(wanted)).abs()).clamp(min=0)
    return -(shares * logits.unflatten(1, (4, bins)).log_softmax(2)).sum(2).mean(1)


def aligned_loss(heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: AlignedLossConfig | None = None) -> Loss:
    """As `yolort.ops.aligned_loss`, in the heads' own type. All heads must be of one kind."""
    config = config or AlignedLossConfig()
    head = spec.heads[0]
    parts = list(
        zip(*(_predictions(tensor, one, spec.size) for tensor, one in zip(heads, spec.heads, strict=True)), strict=True)
    )
    found = _Predictions(torch.cat(parts[0], 1), torch.cat(parts[1], 1), torch.cat(parts[2]), torch.cat(parts[3]))
    size = found.xyxy.new_tensor(spec.size)
    truths = functional.pad(truths.to(size), (0, 0, 0, 1), value=-1)  # so that there is always one
    valid = _is_valid(truths, spec.classes)
    invalid = (~valid & (truths[..., 0] != -1)).sum(1)
    truths = torch.where(valid[..., None], truths, truths.new_tensor([0, 0.5, 0.5, 1, 1, 0]))
    labels = truths[..., 0].long()
    xyxy = corners(truths[..., 1:3] * size, truths[..., 3:5] * size)
    classes = found.entries[..., head.first_class :]
    objectness = found.entries[..., 4:5] if head.layout.has_objectness else None
    scores = classes.sigmoid() if objectness is None else classes.sigmoid() * objectness.sigmoid()
    by_truth = _targets(found, scores, xyxy, labels, valid, config)
    lost = (valid & (by_truth.amax(2) == 0)).sum(1)
    targets, owners = (by_truth * truths[..., 5:].clamp(max=1)).max(1)

    image, box = targets.nonzero(as_tuple=True)
    target = targets[image, box]
    wanted = xyxy[image, owners[image, box]]
    box_terms = config.box_weight * (1 - _ciou(found.xyxy[image, box], wanted))
    if head.layout.coding == "distances":
        centres = found.centres[box]
        distances = torch.cat([centres - wanted[:, :2], wanted[:, 2:] - centres], 1) / found.cell_sizes[box].repeat(
            1, 2
        )
        logits = found.entries[image, box, : 4 * head.bins]
        box_terms = box_terms + config.distance_weight * _distance_term(
            logits, distances, head.bins, found.cell_sizes[box] / size
        )
    zeros = targets.new_zeros(len(targets))
    one_hot = functional.one_hot(labels.gather(1, owners), spec.classes).to(targets)
    entropy = functional.binary_cross_entropy_with_logits
    if objectness is None:
        object_term = zeros
        class_term = entropy(classes, one_hot * targets[..., None], reduction="none").sum((1, 2))
    else:
        object_term = entropy(objectness[..., 0], targets, reduction="none").sum(1)
        class_term = (entropy(classes, one_hot, reduction="none").sum(2) * targets).sum(1)
    sums = (
        zeros.index_add(0, image, box_terms * target),
        config.class_weight * object_term,
        config.class_weight * class_term,
    )
    terms = torch.stack(sums, 1) * len(targets) / targets.sum().clamp(min=1)
    counts = torch.stack([0 * lost, lost, invalid], 1).int()
    return Loss.of(terms.sum(1), terms.detach(), counts, config.reduction)
