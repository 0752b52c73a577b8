"""The region loss and the task-aligned loss, as torch.library ops."""

import sys
from collections.abc import Sequence
from dataclasses import replace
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
from yolort.ops.loss_config import AlignedLossConfig, LossConfig, has_darknet_heads, loss_config


class Loss(NamedTuple):
    """`total` and `per_image` carry gradients. The counts are int32, one for each image."""

    total: Tensor
    per_image: Tensor  # [batch]
    terms: Tensor  # [batch, 3]: box, objectness, class
    moved: Tensor  # truths that took another anchor than their best
    lost: Tensor  # truths that were assigned to no box
    invalid: Tensor  # truths left out: no area, outside the image, not finite, or of no known class

    @classmethod
    def of(cls, per_image: Tensor, terms: Tensor, counts: Tensor, reduction: str) -> "Loss":
        total = per_image.sum() if reduction == "sum" else per_image.mean()
        return cls(total, per_image, terms, counts[:, 0], counts[:, 1], counts[:, 2])


def region_loss(
    heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: LossConfig | str = "yolo", seen: int = 0
) -> Loss:
    """The region loss of a batch, computed in fp32.

    Args:
        heads: the network's raw outputs.
        truths: [batch, any number, 6]: class, centre x and y, width, height (fractions of the input), and weight.
            A class of -1 pads. With a class tree, a width and height of -1 mean somewhere in the image.
        spec: its size must be that of this batch's input.
        config: a `LossConfig`, or the name of a preset.
        seen: the images trained on so far, for the anchor prior.
    """
    if unknown := [head.kind for head in spec.heads if not head.layout.has_region_loss]:
        raise YolortError(
            f"there is no region loss for a {unknown[0]!r} head, which has no anchors. Use the loss 'aligned'."
        )
    settled = loss_config(config, spec) if isinstance(config, str) else config
    if not isinstance(settled, LossConfig):
        raise YolortError(f"the loss {config!r} is the task-aligned loss for this model. Call aligned_loss.")
    return _loss("region_loss", heads, truths, spec, settled.packed(seen), settled.reduction)


def aligned_loss(heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: AlignedLossConfig | None = None) -> Loss:
    """The task-aligned loss of a batch, computed in fp32. The arguments are those of `region_loss`.

    Every image's terms are divided by the batch's sum of targets, and multiplied by the batch's size.
    """
    if unknown := [head.kind for head in spec.heads if not head.layout.has_aligned_loss]:
        raise YolortError(
            f"there is no task-aligned loss for this {unknown[0]!r} head, which lacks a logit for each class."
        )
    settled = config or loss_config("aligned", spec)
    assert isinstance(settled, AlignedLossConfig)
    return _loss("aligned_loss", heads, truths, spec, settled.packed(), settled.reduction)


def either_loss(
    heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: LossConfig | AlignedLossConfig, seen: int
) -> Loss:
    if isinstance(config, AlignedLossConfig):
        return aligned_loss(heads, truths, spec, config)
    return region_loss(heads, truths, spec, config, seen)


def _loss(
    kernel: str, heads: Sequence[Tensor], truths: Tensor, spec: Spec, params: list[float], reduction: str
) -> Loss:
    heads = readable(heads)
    if truths.ndim != 3 or truths.shape[0] != heads[0].shape[0] or truths.shape[2] != 6:
        raise YolortError(f"the truths have the shape {tuple(truths.shape)}. Pass [{len(heads[0])}, any number, 6].")
    device = heads[0].device
    truths = truths.detach().to(device, torch.float32, non_blocking=True).contiguous()
    tree = torch.as_tensor(spec.tree.table).to(device, non_blocking=True) if spec.tree else None
    per_image, terms, counts = _OPS[kernel](heads, truths, tree, params, *spec.head_fields())
    return Loss.of(per_image, terms, counts, reduction)


def frame_loss(
    heads: Sequence[np.ndarray],
    frame_size: tuple[int, int],
    truths: Any,
    spec: Spec,
    config: LossConfig | AlignedLossConfig | str | None,
) -> Loss:
    """The loss of one frame's boxes, late in training. `truths` is [n, 5]: class id, and corners in its pixels."""
    if spec.is_rotated or spec.heads[0].kind == "boxes":
        what = "rotated boxes" if spec.is_rotated else "a file whose own box decoding is kept"
        raise YolortError(f"there is no loss for {what}. Score the model without it.")
    config = config or ("yolo" if has_darknet_heads(spec) else "default")
    config = loss_config(config, spec) if isinstance(config, str) else config
    left, top, *fitted = placement(frame_size, spec.size, spec.resize, spec.preprocessing)
    boxes = np.asarray(truths, np.float64).reshape(-1, 5)
    corners = (boxes[:, 1:].reshape(-1, 2, 2) * fitted / frame_size + (left, top)) / spec.size
    rows = np.column_stack([boxes[:, 0], corners.mean(1), corners[:, 1] - corners[:, 0], np.ones(len(boxes))])
    plain = replace(spec, heads=tuple(replace(head, extra=None) for head in spec.heads))
    tensors = [
        torch.from_numpy(tensor)
        .unflatten(0, (len(head.anchors), -1))[:, : head.entries(spec.classes)]
        .flatten(0, 1)[None]
        for tensor, head in zip(heads, plain.heads, strict=False)
    ]
    return either_loss(tensors, torch.from_numpy(rows)[None], plain, config, seen=sys.maxsize)


def run_kernel(
    device: KernelDevice,
    heads: Sequence[Tensor],
    truths: Tensor,
    tree: Tensor | None,
    params: Sequence[float],
    described: HeadFields,
    scale: Tensor | None = None,
    kernel: str = "region_loss",
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Terms and counts; and with `scale`, in the same pass, the gradient of the images' losses times their scales."""
    batch, boxes = len(truths), described.box_count([head.shape for head in heads])
    workspace = device.empty((getattr(_C, f"{kernel}_workspace")(batch, boxes, truths.shape[1]) // 4,), torch.int32)
    terms, counts = device.empty((batch, 3)), device.empty((batch, 3), torch.int32)
    gradients = [device.empty(head.shape, channels_last=is_channels_last(head)) for head in heads if scale is not None]
    with device.kernels() as kernels:
        getattr(kernels, kernel)(heads, described, tree, params, truths, scale, workspace, terms, counts, gradients)
    return terms, counts, gradients


# The backward pass runs the kernel again, with the incoming gradient as its scale. That writes the gradient once,
# where keeping it from the forward pass would write it, read it and write it again.
_SCHEMA = (
    "Tensor[] heads, Tensor truths, Tensor? tree, float[] params, "
    "int classes, SymInt width, SymInt height, int[] kinds, int[] anchor_counts, int[] bins, "
    "float[] anchors, float[] scales, float[] extra_branch"
)


def _forward_shapes(heads: list[Tensor], truths: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    batch = truths.shape[0]
    return truths.new_empty(batch), truths.new_empty(batch, 3), truths.new_empty(batch, 3, dtype=torch.int32)


def _backward_shapes(scale: Tensor, heads: list[Tensor], *_: Any) -> list[Tensor]:
    return [torch.empty_like(head, dtype=torch.float32) for head in readable(heads)]


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    heads, truths, tree, *ctx.constants = inputs
    ctx.save_for_backward(truths, tree, *heads)
    ctx.mark_non_differentiable(*output[1:])


def _registered(kernel: str) -> Any:
    """The op `yolort::<kernel>`, with its shapes and its gradient."""

    def run(
        scale: Tensor | None,
        heads: list[Tensor],
        truths: Tensor,
        tree: Tensor | None,
        params: list[float],
        *described: Any,
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        device = KernelDevice(truths.device)
        return run_kernel(device, readable(heads), truths, tree, params, HeadFields(*described), scale, kernel)

    @torch.library.custom_op(f"yolort::{kernel}", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor, Tensor)")
    def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        terms, counts, _ = run(None, *arguments)
        return terms.sum(1), terms, counts

    @torch.library.custom_op(
        f"yolort::{kernel}_backward", mutates_args=(), schema=f"(Tensor scale, {_SCHEMA}) -> Tensor[]"
    )
    def backward(scale: Tensor, *arguments: Any) -> list[Tensor]:
        return run(scale.contiguous(), *arguments)[2]

    def differentiate(ctx: Any, scale: Tensor, *_: Any) -> tuple[Any, ...]:
        truths, tree, *heads = ctx.saved_tensors
        gradients = backward(scale, heads, truths, tree, *ctx.constants)
        gradients = [gradient.to(head.dtype) for gradient, head in zip(gradients, heads, strict=True)]
        return gradients, None, None, *(None for _ in ctx.constants)

    forward.register_fake(_forward_shapes)
    backward.register_fake(_backward_shapes)
    forward.register_autograd(differentiate, setup_context=_keep_inputs)
    return forward


_OPS = {kernel: _registered(kernel) for kernel in ("region_loss", "aligned_loss")}
