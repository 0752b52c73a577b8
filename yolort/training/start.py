"""What is settled before the first step: the model, its size and anchors, and the defaults that depend on the data."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from yolort.common.console import log
from yolort.common.files import StrPath
from yolort.core.spec import Size
from yolort.data.anchors import box_sizes, fit_anchors, mean_iou
from yolort.data.split import Split
from yolort.models.load import start_model
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule
from yolort.training.recipe import ClassifierRecipe, DetectionRecipe, Recipe
from yolort.training.training_data import TrainingData

DEFAULT_BACKBONE = "mobilenetv4_conv_small"
BATCHES, CLASSIFIER_BATCHES = {"cpu": 4, "cuda": 16}, {"cpu": 16, "cuda": 64}
IMAGES_TO_SEE, EPOCHS = 25_000, (30, 300)  # the length of a run that is given none
PRETRAINED_STEM, PRETRAINED_RATE = 4, 0.25
# For an imported network, whose layers already take their own shares of the rate.
FINE_TUNING: dict[str, Any] = {"backbone_lr": 1.0, "multi_scale": False}
FINE_TUNING_BATCHES = {"cpu": 8, "cuda": 16}
STRIDE = 32
SIDES = {"cpu": 288, "cuda": 416}  # of a square with the input's area
LARGEST_SIDE = 608
SMALL_OBJECT = 12  # pixels; the input grows until nine boxes in ten are at least this large
WORTH_REFITTING = 0.1  # mean IoU that new anchors must gain before trained heads are disturbed
OBJECTNESS_PRIOR = 0.01

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def start(
    name: StrPath | None,
    weights: StrPath | None,
    size: Size | None,
    training_data: TrainingData,
    recipe: AnyRecipe,
    device: torch.device,
    set_by_user: Collection[str] = (),
    **onnx_options: str | None,
) -> tuple[Model, AnyRecipe, str]:
    """The model to train, the recipe with nothing left open, and what to call the model."""
    train, classifies = training_data.train, isinstance(recipe, ClassifierRecipe)
    if name is None and weights is None:
        name = f"{'yolov2' if training_data.tree else 'yolov3'}-{DEFAULT_BACKBONE}"
    has_own_size = classifies or name is None or Path(name).exists()
    wanted = size or (None if has_own_size else input_size(train, device))
    model = start_model(name, weights, train.names, wanted, training_data.tree, **onnx_options)
    network: Any = model.network
    is_imported = isinstance(network, NetworkModule)
    if is_imported:
        defaults = FINE_TUNING | {"batch": FINE_TUNING_BATCHES[device.type]}
        unset: dict[str, Any] = {key: value for key, value in defaults.items() if key not in set_by_user}
        recipe = replace(recipe, **unset)
        if not size and model.architecture and Path(name or "").suffix.lower() == ".onnx":
            model = _at_fitting_size(model, input_size(train, device, model.architecture["stride"]))
    pretrained = is_imported or any(
        getattr(module, "running_mean", None) is not None and module.running_mean.any() for module in network.modules()
    )
    if isinstance(recipe, DetectionRecipe):
        if not pretrained and weights is None:
            log.info("Starting from random weights. With few images, --weights or a pretrained model does far better.")
        new_heads = not is_imported and not any(
            head.bias is not None and head.bias.any() for head in network.head_convolutions()
        )
        if recipe.anchors != "keep" and model.spec.heads[0].layout.anchors != "none":
            refit_anchors(model, train, new_heads, recipe.anchors == "fit", recipe.seed)
        if new_heads:
            set_head_biases(model)
    if recipe.epochs is None and recipe.minutes is None:
        recipe = replace(recipe, epochs=int(np.clip(IMAGES_TO_SEE // len(train.samples), *EPOCHS)))
    if recipe.frozen_stride is None:
        recipe = replace(recipe, frozen_stride=PRETRAINED_STEM if pretrained else 0)
    if recipe.backbone_lr is None:
        recipe = replace(recipe, backbone_lr=PRETRAINED_RATE if pretrained else 1.0)
    batch = recipe.batch or (CLASSIFIER_BATCHES if classifies else BATCHES)[device.type]
    return model, replace(recipe, batch=batch), str(name or weights)


def _at_fitting_size(model: Model, size: tuple[int, int]) -> Model:
    own = model.spec.size
    if size != own:
        log.info(
            "The size is {}x{}, by the data and the device. --size {}x{} keeps the file's own.".format(*size, *own)
        )
    return model.with_input(size)


def input_size(train: Split, device: torch.device, stride: int = STRIDE) -> tuple[int, int]:
    """In the shape of the typical image, and no larger than it."""
    frames = np.array([sample.size for sample in train.samples], float)
    aspect = np.clip(np.median(frames[:, 0] / frames[:, 1]), 1 / 3, 3)
    small = np.quantile(np.sqrt(box_sizes(train.samples, (1, 1), "stretch").prod(1)), 0.1)
    side = min(max(SIDES[device.type], SMALL_OBJECT / small), LARGEST_SIDE, np.median(np.sqrt(frames.prod(1))))
    width, height = (max(2, round(side * aspect**power / stride)) * stride for power in (0.5, -0.5))
    return width, height


def head_strides(model: Model) -> list[int]:
    width, height = model.spec.size
    with torch.no_grad():
        return [round(width / head.shape[3]) for head in model.eval()(torch.zeros(1, 3, height, width))]


def refit_anchors(model: Model, train: Split, new_heads: bool, always: bool, seed: int) -> None:
    """Give the smallest anchors to the finest head, and so on up."""
    spec, strides = model.spec, head_strides(model)
    units = [stride if head.kind == "region" else 1 for head, stride in zip(spec.heads, strides, strict=True)]
    own = np.concatenate([np.multiply(head.anchors, unit) for head, unit in zip(spec.heads, units, strict=True)])
    sizes = box_sizes(train.samples, spec.size, spec.resize)
    # Augmentation varies the boxes. Without the like here, a few similar boxes would give anchors that are all alike.
    random = np.random.default_rng(seed)
    varied = random.choice(sizes, 5000) * random.lognormal(0, 0.25, (5000, 1)) * random.lognormal(0, 0.1, (5000, 2))
    fitted = fit_anchors(varied.clip(2), len(own), seed, restarts=1)
    before, after = mean_iou(sizes, own), mean_iou(sizes, fitted)
    if not always and after - before <= (0 if new_heads else WORTH_REFITTING):
        log.info(f"Keeping the model's anchors: their mean IoU is {before:.3f}, and fitted ones reach {after:.3f}.")
        return
    log.info(f"Fitted {len(own)} anchors: mean IoU {after:.3f}, against {before:.3f} for the model's own.")
    heads = list(spec.heads)
    for index in np.argsort(strides, kind="stable"):
        anchors, fitted = np.split(fitted, [len(heads[index].anchors)])
        heads[index] = replace(heads[index], anchors=(anchors / units[index]).round(3).tolist())
    model.spec = replace(spec, heads=tuple(heads))


@torch.no_grad()
def set_head_biases(model: Model) -> None:
    """Start every box as background. Otherwise the first steps only learn that most boxes are."""
    network: Any = model.network
    for convolution, head in zip(network.head_convolutions(), model.spec.heads, strict=True):
        if convolution.bias is None:
            continue
        bias = convolution.bias.view(len(head.anchors), -1)
        bias[:, head.first_class - 1] = math.log(OBJECTNESS_PRIOR / (1 - OBJECTNESS_PRIOR))
        bias[:, head.first_class :] = -math.log(max(model.spec.classes - 1, 0.02))
