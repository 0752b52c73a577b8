"""The region loss as a torch.library op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolort import _C
from yolort.common.errors import YolortError
from yolort.core.heads import HeadFields
from yolort.core.preprocessing import placement
from yolort.core.spec import Spec
from yolort.ops.device import KernelDevice, is_channels_last, readable
from yolort.ops.loss_config import LossConfig, loss_config


class Loss(NamedTuple):
    """`total` and `per_image` carry gradients. The counts are int32, one for each image."""

    total: Tensor
    per_image: Tensor  # [batch]
    terms: Tensor  # [batch, 3]: box, objectness, class
    moved: Tensor  # truths that took another anchor than their best
    lost: Tensor  # truths that were assigned to no box
    invalid: Tensor  # truths left out: no area, outside the image, not finite, or of no known class

    @classmethod
    def of(cls, per_image: Tensor, terms: Tensor, counts: Tensor, config: LossConfig) -> "Loss":
        total = per_image.sum() if config.reduction == "sum" else per_image.mean()
        return cls(total, per_image, terms, counts[:, 0], counts[:, 1], counts[:, 2])


def region_loss(
    heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: LossConfig | str = "yolo", seen: int = 0
) -> Loss:
    """The detection loss of a batch, computed in fp32.

    Args:
        heads: the network's raw outputs.
        truths: [batch, any number, 6]: class, centre x and y, width, height (fractions of the input), and weight.
            A class of -1 pads. With a class tree, a width and height of -1 mean somewhere in the image.
        spec: its size must be that of this batch's input.
        config: a `LossConfig`, or the name of a preset.
        seen: the images trained on so far, for the anchor prior.
    """
    if unknown := [head.kind for head in spec.heads if not head.layout.has_region_loss]:
        raise YolortError(f"there is no loss for a {unknown[0]!r} head. It is for Darknet's [yolo] and [region] heads.")
    config = loss_config(config, spec) if isinstance(config, str) else config
    heads = readable(heads)
    if truths.ndim != 3 or truths.shape[0] != heads[0].shape[0] or truths.shape[2] != 6:
        raise YolortError(f"the truths have the shape {tuple(truths.shape)}. Pass [{len(heads[0])}, any number, 6].")
    device = heads[0].device
    truths = truths.detach().to(device, torch.float32, non_blocking=True).contiguous()
    tree = torch.as_tensor(spec.tree.table).to(device, non_blocking=True) if spec.tree else None
    per_image, terms, counts = _forward(heads, truths, tree, config.packed(seen), *spec.head_fields())
    return Loss.of(per_image, terms, counts, config)


def frame_loss(
    heads: Sequence[np.ndarray], frame_size: tuple[int, int], truths: Any, spec: Spec, config: LossConfig | str
) -> Loss:
    """The loss of one frame's heads, late in training. `truths` is [n, 5]: class id, and corners in its pixels."""
    config = loss_config(config, spec) if isinstance(config, str) else config
    left, top, *fitted = placement(frame_size, spec.size, spec.resize, spec.preprocessing)
    boxes = np.asarray(truths, np.float64).reshape(-1, 5)
    corners = (boxes[:, 1:].reshape(-1, 2, 2) * fitted / frame_size + (left, top)) / spec.size
    rows = np.column_stack([boxes[:, 0], corners.mean(1), corners[:, 1] - corners[:, 0], np.ones(len(boxes))])
    tensors = [torch.from_numpy(head)[None] for head in heads]
    return region_loss(tensors, torch.from_numpy(rows)[None], spec, config, seen=config.prior_images)


def run_kernel(
    device: KernelDevice,
    heads: Sequence[Tensor],
    truths: Tensor,
    tree: Tensor | None,
    params: Sequence[float],
    described: HeadFields,
    scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Terms and counts; and with `scale`, in the same pass, the gradient of the images' losses times their scales."""
    batch, boxes = len(truths), described.box_count([head.shape for head in heads])
    workspace = device.empty((_C.region_loss_workspace(batch, boxes, truths.shape[1]) // 4,), torch.int32)
    terms, counts = device.empty((batch, 3)), device.empty((batch, 3), torch.int32)
    gradients = [device.empty(head.shape, channels_last=is_channels_last(head)) for head in heads if scale is not None]
    with device.kernels() as kernels:
        kernels.region_loss(heads, described, tree, params, truths, scale, workspace, terms, counts, gradients)
    return terms, counts, gradients


# The backward pass runs the kernel again, with the incoming gradient as its scale. That writes the gradient once,
# where keeping it from the forward pass would write it, read it and write it again.
_SCHEMA = (
    "Tensor[] heads, Tensor truths, Tensor? tree, float[] params, "
    "int classes, SymInt width, SymInt height, int[] kinds, int[] anchor_counts, int[] bins, "
    "float[] anchors, float[] scales, float[] extra_branch"
)


@torch.library.custom_op("yolort::region_loss", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor, Tensor)")
def _forward(
    heads: list[Tensor], truths: Tensor, tree: Tensor | None, params: list[float], *described: Any
) -> tuple[Tensor, Tensor, Tensor]:
    terms, counts, _ = run_kernel(
        KernelDevice(truths.device), readable(heads), truths, tree, params, HeadFields(*described)
    )
    return terms.sum(1), terms, counts


@torch.library.custom_op(
    "yolort::region_loss_backward", mutates_args=(), schema=f"(Tensor scale, {_SCHEMA}) -> Tensor[]"
)
def _backward(
    scale: Tensor, heads: list[Tensor], truths: Tensor, tree: Tensor | None, params: list[float], *described: Any
) -> list[Tensor]:
    return run_kernel(
        KernelDevice(truths.device), readable(heads), truths, tree, params, HeadFields(*described), scale.contiguous()
    )[2]


@_forward.register_fake
def _forward_shapes(heads: list[Tensor], truths: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    batch = truths.shape[0]
    return truths.new_empty(batch), truths.new_empty(batch, 3), truths.new_empty(batch, 3, dtype=torch.int32)


@_backward.register_fake
def _backward_shapes(scale: Tensor, heads: list[Tensor], *_: Any) -> list[Tensor]:
    return [torch.empty_like(head, dtype=torch.float32) for head in readable(heads)]


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    heads, truths, tree, *ctx.constants = inputs
    ctx.save_for_backward(truths, tree, *heads)
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, scale: Tensor, *_: Any) -> tuple[Any, ...]:
    truths, tree, *heads = ctx.saved_tensors
    gradients = _backward(scale, heads, truths, tree, *ctx.constants)
    gradients = [gradient.to(head.dtype) for gradient, head in zip(gradients, heads, strict=True)]
    return gradients, None, None, *(None for _ in ctx.constants)


_forward.register_autograd(_differentiate, setup_context=_keep_inputs)
