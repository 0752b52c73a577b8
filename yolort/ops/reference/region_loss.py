"""The region loss in plain torch, with autograd for its gradient. It computes in the heads' own type."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from yolort.core.heads import Head
from yolort.core.spec import Spec
from yolort.ops.loss_config import PRIOR_WEIGHT, LossConfig
from yolort.ops.losses import Loss
from yolort.ops.reference.boxes import (
    box_iou,
    by_box,
    centre_distance,
    corners,
    layout,
    tree_probabilities,
)

LARGEST_LOGIT, LARGEST_LOG_SIZE, LEAST_PROBABILITY = 1e4, 20, 1e-6


class _Grid(NamedTuple):
    """One head's boxes."""

    head: Head
    values: Tensor  # [batch, anchors, rows, columns, 5 + classes]
    cells: Tensor
    cell_size: Tensor
    anchors: Tensor
    first_box: int


def _clamp_value(values: Tensor, low: float, high: float) -> Tensor:
    """Clamped, with the gradient of the identity."""
    return values.detach().clamp(low, high) + (values - values.detach())


def _logits(values: Tensor, head: Head) -> Tensor:
    if head.new_coords:
        return _clamp_value(values, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY).logit()
    return _clamp_value(values, -LARGEST_LOGIT, LARGEST_LOGIT)


def _error(logits: Tensor, target: Tensor, cross_entropy: bool) -> Tensor:
    if cross_entropy:
        return functional.softplus(logits, threshold=40) - logits * target
    return (logits.sigmoid() - target).square() / 2


def _assign(grids: list[_Grid], truths: Tensor, is_box: Tensor, spec: Spec, config: LossConfig) -> tuple[Tensor, ...]:
    """Each box's truth or -1, [batch, boxes]; and each truth's last claim and whether it moved, [batch, truths]."""
    batch, count = is_box.shape
    sizes = truths[..., None, 3:5] * truths.new_tensor(spec.size)
    fits, homes, nearest = [], [], []
    for grid in grids:
        rows, columns = grid.values.shape[2:4]
        limit = truths.new_tensor([columns, rows])
        position = truths[..., 1:3] * limit
        cell = position.floor().minimum(limit - 1)
        step = torch.where(position - cell < 0.5, -1, 1)
        step = step * ((cell + step >= 0) & (cell + step < limit)) * torch.tensor([1, columns], device=step.device)
        anchors = grid.anchors[:, 0, 0].to(truths)
        common = torch.minimum(sizes, anchors).prod(-1)
        fits.append(common / (sizes.prod(-1) + anchors.prod(-1) - common))
        first = grid.first_box + torch.arange(len(anchors), device=truths.device) * rows * columns
        homes.append(first + (cell[..., 1:] * columns + cell[..., :1]).long())
        nearest.append(step[..., None, :].expand(-1, -1, len(anchors), -1))
    fit, home = torch.cat(fits, -1), torch.cat(homes, -1)
    choices = home.gather(-1, fit.argsort(dim=-1, descending=True, stable=True))

    boxes = grids[-1].first_box + grids[-1].values.shape[1:4].numel()
    owner = home.new_full((batch, boxes), -1)
    number = torch.arange(count, device=truths.device).expand(batch, count)
    move = config.collisions == "move"

    def claim(wanted: Tensor, active: Tensor) -> Tensor:
        bids = number.where(active, count if move else -1)
        winner = torch.full_like(owner, count if move else -1)
        winner = winner.scatter_reduce(1, wanted, bids, "amin" if move else "amax")
        return owner.where(owner >= 0, winner.where(winner < count, -1))

    claimed, waiting = choices[..., 0], is_box
    for rank in range(choices.shape[-1] if move else 1):
        claimed = choices[..., rank].where(waiting, claimed)
        owner = claim(claimed, waiting)
        waiting = is_box & (owner.gather(1, claimed) != number)
        if not waiting.any():
            break
    moved = is_box & ~waiting & (claimed != choices[..., 0])
    if config.anchor_iou < 1 or config.neighbours:
        active = is_box[..., None] & ((fit > config.anchor_iou) | (home == claimed[..., None]))
        steps = torch.cat(nearest, -2) * config.neighbours
        wanted = torch.stack([home, home + steps[..., 0], home + steps[..., 1]], -1)
        number = number[..., None, None].expand_as(wanted).flatten(1)
        owner = claim(wanted.flatten(1), active[..., None].expand_as(wanted).flatten(1))
    return owner, claimed, moved


def _place_labels(
    grids: list[_Grid], truths: Tensor, is_label: Tensor, owner: Tensor, claimed: Tensor, spec: Spec
) -> None:
    """Give each image label to the box with the highest objectness times probability, if that box is free."""
    assert spec.tree
    for image, t in is_label.nonzero().tolist():
        logits = torch.cat([_logits(grid.values[image].detach(), grid.head).flatten(0, 2) for grid in grids])
        scores = logits[:, 4].sigmoid() * tree_probabilities(logits[:, 5:], spec.tree)[:, int(truths[image, t, 0])]
        claimed[image, t] = box = scores.argmax()
        if owner[image, box] < 0:
            owner[image, box] = t


def _class_loss(logits: Tensor, on: Tensor, softmax: bool, config: LossConfig) -> Tensor:
    target = on.to(logits) * (1 - config.label_smoothing) + config.label_smoothing / logits.shape[-1]
    if not softmax:
        return _error(logits, target, config.classes == "cross_entropy").sum(-1)
    if config.classes == "squared":
        return (logits.softmax(-1) - target).square().sum(-1) / 2
    return -(target * logits.log_softmax(-1)).sum(-1)


def _tree_loss(logits: Tensor, labels: Tensor, spec: Spec, config: LossConfig) -> Tensor:
    assert spec.tree
    on = torch.zeros_like(logits, dtype=torch.bool)
    for row, label in enumerate(labels.tolist()):
        on[row, [label, *spec.tree.ancestors(label)]] = True
    losses = [_class_loss(logits[:, g], on[:, g], True, config) * on[:, g].any(-1) for g in spec.tree.groups]
    return torch.stack(losses).sum(0)


def _complete_iou(a: Tensor, b: Tensor, size_a: Tensor, size_b: Tensor) -> Tensor:
    overlap = box_iou(a, b)
    shape = 4 / math.pi**2 * ((size_a[:, 0] / size_a[:, 1]).atan() - (size_b[:, 0] / size_b[:, 1]).atan()).square()
    return overlap - centre_distance(a, b) - shape * (shape / (1 - overlap + shape + 1e-6)).detach()


def region_loss(heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: LossConfig, seen: int = 0) -> Loss:
    """See `yolort.ops.region_loss`."""
    grids, first_box = [], 0
    for tensor, head in zip(heads, spec.heads, strict=True):
        values = by_box(tensor, head)
        grids.append(_Grid(head, values, *layout(values, head, spec.size), first_box))
        first_box += values.shape[1:4].numel()

    truths = functional.pad(truths.float(), (0, 0, 0, 1), value=-1)  # so that there is at least one
    label, centre, size, weight = truths[..., 0], truths[..., 1:3], truths[..., 3:5], truths[..., 5]
    known = (label >= 0) & (label < spec.classes) & (label == label.floor()) & (weight >= 0) & (weight <= 1e6)
    is_box = known & ((centre >= 0) & (centre <= 1) & (size >= 1e-6) & (size <= 1.001)).all(-1)
    is_label = known & (size == -1).all(-1) & bool(spec.tree)
    invalid = (label != -1) & ~is_box & ~is_label
    truths = torch.where(is_box[..., None], truths, 0.5)
    truths[..., 0], truths[..., 5] = label.where(known, 0), weight.where(known, 0)

    owner, claimed, moved = _assign(grids, truths, is_box, spec, config)
    if spec.tree:
        _place_labels(grids, truths, is_label, owner, claimed, spec)
    lost = (is_box | is_label) & (owner.gather(1, claimed) != torch.arange(truths.shape[1], device=truths.device))
    truths = truths.to(heads[0].dtype)
    terms = sum(
        _head_terms(grid, truths, is_box, is_label.any(1), owner, claimed, spec, config, seen) for grid in grids
    )
    assert isinstance(terms, Tensor)
    return Loss.of(terms.sum(1), terms.detach(), torch.stack([moved, lost, invalid], -1).sum(1).int(), config.reduction)


def _head_terms(
    grid: _Grid,
    truths: Tensor,
    is_box: Tensor,
    boxless: Tensor,
    owner: Tensor,
    claimed: Tensor,
    spec: Spec,
    config: LossConfig,
    seen: int,
) -> Tensor:
    head, shape = grid.head, grid.values.shape[:4]
    last_box = grid.first_box + shape[1:].numel()
    owner = owner[:, grid.first_box : last_box].reshape(shape)
    input_size = truths.new_tensor(spec.size)
    truth_boxes = corners(truths[..., 1:3] * input_size, truths[..., 3:5] * input_size)
    visible = is_box & (claimed >= grid.first_box) & (claimed < last_box) if config.ignore_within_head else is_box
    margin = (head.scale_xy - 1) / 2

    def log_sizes(logits: Tensor) -> Tensor:
        if head.layout.coding == "squared":
            return 2 * (math.log(2) + functional.logsigmoid(logits[..., 2:4]))
        return logits[..., 2:4]

    def centre_and_size(logits: Tensor, cells: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        centre = (cells + logits[..., :2].sigmoid() * head.scale_xy - margin) * grid.cell_size
        return centre, log_sizes(logits).clamp(-LARGEST_LOG_SIZE, LARGEST_LOG_SIZE).exp() * anchors

    # The background: every box that answers for nothing.
    logits = _logits(grid.values[..., :5], head)
    with torch.no_grad():
        predicted = corners(*centre_and_size(logits, grid.cells, grid.anchors)).flatten(1, 3)
        best = (box_iou(predicted[:, :, None], truth_boxes[:, None]) * visible[:, None]).amax(-1).view(shape)
        ignored = best >= config.ignore_iou if config.ignore_within_head else best > config.ignore_iou
    background = _error(logits[..., 4], logits.new_zeros(()), config.objectness == "bce")
    background = background * logits[..., 4].sigmoid().square() if config.focal else background
    background = (background * ((owner < 0) & ~ignored)).sum((1, 2, 3)) * config.noobject_weight
    background = background * (~boxless | config.label_negatives)
    prior = torch.zeros_like(background)
    if seen < config.prior_images:
        error = (logits[..., :2].sigmoid() - 0.5).square().sum(-1) + log_sizes(logits).square().sum(-1)
        prior = (error * (owner < 0)).sum((1, 2, 3)) * PRIOR_WEIGHT / 2 * ~boxless

    # The boxes that answer for a truth.
    image, anchor, row, column = at = (owner >= 0).nonzero(as_tuple=True)
    logits, t = _logits(grid.values[at], head), owner[at]
    truth, own_box = truths[image, t], truth_boxes[image, t]
    cells, anchors, truth_size = grid.cells[row, column], grid.anchors[anchor, 0, 0], truth[:, 3:5] * input_size
    centre, size = centre_and_size(logits, cells, anchors)
    predicted = corners(centre, size)
    if config.box == "ciou":
        box = 1 - _complete_iou(predicted, own_box, size, truth_size)
    else:
        offset = ((truth[:, 1:3] * input_size / grid.cell_size - cells + margin) / head.scale_xy).clamp(0, 1)
        box = _error(logits[:, :2], offset, config.box == "bce").sum(-1)
        box = box + (log_sizes(logits) - (truth_size / anchors).log()).square().sum(-1) / 2
    box = box * config.box_weight * (2 - truth[:, 3] * truth[:, 4] if config.size_weighting else 1)

    target = box_iou(predicted, own_box).detach() if config.rescore == "own" else torch.ones_like(box)
    if config.rescore == "best":
        target = (box_iou(predicted[:, None], truth_boxes[image]) * visible[image]).amax(-1)
    objectness = _error(logits[:, 4], target, config.objectness == "bce") * config.object_weight
    objectness = objectness * (target - logits[:, 4].sigmoid()).square() if config.focal else objectness

    if spec.tree:
        classes = _tree_loss(logits[:, 5:], truth[:, 0].long(), spec, config)
    else:
        softmax = head.layout.softmax
        on = functional.one_hot(truth[:, 0].long(), spec.classes)
        if config.collisions == "overwrite" and not softmax:
            sharing = is_box[image] & (
                claimed[image] == (grid.first_box + (anchor * shape[2] + row) * shape[3] + column)[:, None]
            )
            on = on.scatter_reduce(1, truths[image, :, 0].long(), sharing.long(), "amax")
        classes = _class_loss(logits[:, 5:], on, softmax, config)

    has_box = is_box[image, t]
    assigned = torch.stack([box * has_box, objectness * has_box, classes * config.class_weight], -1) * truth[:, 5:]
    return torch.stack([prior, background, torch.zeros_like(prior)], -1).index_add(0, image, assigned)
