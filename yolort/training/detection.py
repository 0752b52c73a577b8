"""The task of finding boxes: batches, loss and validation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from yolort import ops
from yolort.core.detections import Detections
from yolort.core.options import ClassKey, Options, to_settings
from yolort.core.spec import Spec
from yolort.data.augment import LabelledImage
from yolort.data.split import Sample
from yolort.drawing.sheets import SHEET_IMAGES
from yolort.evaluation.in_torch import outputs
from yolort.metrics.average_precision import CONF, IOU, average_precision
from yolort.models.model import Model
from yolort.ops.loss_config import AlignedLossConfig, LossConfig, loss_config
from yolort.ops.losses import either_loss
from yolort.training.loader import BatchIndices
from yolort.training.recipe import DetectionRecipe
from yolort.training.start import STRIDE, head_strides
from yolort.training.task import Task
from yolort.training.training_data import TrainingData

SCALES = 320 / 416, 608 / 416  # Darknet's range of sizes
STEPS_AT_A_SIZE = 10
CLEARLY_BETTER = 0.01  # AP that an NMS must gain for an end-to-end model to be given one
LEAST_AP50 = 0.05  # boxes placed at random can reach a few hundredths


def training_sizes(size: tuple[int, int], stride: int = STRIDE) -> list[tuple[int, int]]:
    """The sizes that multi-scale training draws from, in the shape of `size`."""
    cells = max(size) / stride
    steps = range(max(min(2, round(cells)), round(cells * SCALES[0])), round(cells * SCALES[1]) + 1)
    sides = [[max(1, round(side / stride * step / cells)) * stride for side in size] for step in steps]
    return [(width, height) for width, height in sides]


def _as_input(pixels: Tensor, spec: Spec) -> Tensor:
    """uint8 RGB, [batch, height, width, 3], in the colour order and range that the network takes."""
    fields = spec.preprocessing.fields(spec.resize)
    levels = (pixels.flip(3) if fields.bgr else pixels) / 255
    if (fields.gain, fields.bias) != ((1, 1, 1), (0, 0, 0)):
        levels = levels * levels.new_tensor(fields.gain) + levels.new_tensor(fields.bias)
    return levels.permute(0, 3, 1, 2)


def _with_nms(spec: Spec, nms: bool) -> Spec:
    return replace(spec, postprocessing=replace(spec.postprocessing, nms=nms, multi_label=not nms))


def _parts(config: LossConfig | AlignedLossConfig) -> list[LossConfig | AlignedLossConfig]:
    """One positive an object teaches boxes slowly. So only the classes are one to one, since they choose the box."""
    if not isinstance(config, AlignedLossConfig) or not config.one_to_one:
        return [config]
    classes = replace(config, box_weight=0, distance_weight=0)
    return [classes, replace(config, class_weight=0, candidates=AlignedLossConfig.candidates, one_to_one=False)]


class Detection(Task):
    losses = "loss", "box", "objectness", "class", "moved", "lost"
    scores = "ap", "ap50"

    def __init__(self, model: Model, training_data: TrainingData, recipe: DetectionRecipe) -> None:
        spec, stride = model.spec, max(STRIDE, *head_strides(model))
        self.recipe = recipe
        self._end_to_end = bool((model.architecture or {}).get("end_to_end"))
        # A resumed run's spec may have an NMS by now.
        as_trained = _with_nms(spec, False) if self._end_to_end else spec
        self.config = loss_config(recipe.loss, as_trained, **recipe.loss_options)
        if isinstance(self.config, AlignedLossConfig) and "reduction" not in recipe.loss_options:
            self.config = replace(self.config, reduction="mean")
        self.sizes = training_sizes(spec.size, stride) if recipe.multi_scale else [spec.size]
        super().__init__(model, training_data, self.sizes[-1], recipe.bits)

    def _augmented(self, order: BatchIndices) -> list[LabelledImage]:
        """The order's images, and after them any that have only a class."""
        size, amounts = self.spec.size, self.recipe.augmentation
        single = replace(amounts, mosaic=0, mixup=0)
        if order.progress < 1 - self.recipe.calm:
            # Every process draws the same size, so that none waits for another.
            draw = np.random.default_rng([self.recipe.seed, 2, order.step // STEPS_AT_A_SIZE])
            size = self.sizes[draw.integers(len(self.sizes))]
        else:
            amounts = single
        augment = self.augmenter(amounts, size, order)
        images = [augment(self.images[index]) for index in order.indices.tolist()]
        if len(self.images) > self.training_images:
            each = self.recipe.class_ratio * len(images)  # a fraction is carried over from step to step
            count = math.floor(each * (order.step + 1)) - math.floor(each * order.step)
            drawn = order.random.integers(self.training_images, len(self.images), count)
            augment = self.augmenter(single, size, order)
            images += [augment(self.images[index]) for index in drawn.tolist()]
        return images

    def batch(self, order: BatchIndices) -> tuple[Tensor, ...]:
        """uint8 images, [batch, height, width, 3], and truths as `region_loss` takes them."""
        images = self._augmented(order)
        truths = np.full((len(images), max(1, *(len(boxes) for _, boxes in images)), 6), -1, np.float32)
        for rows, (rgb, boxes) in zip(truths, images, strict=True):
            low, high = boxes[:, 1:3] / rgb.shape[1::-1], boxes[:, 3:5] / rgb.shape[1::-1]
            columns = boxes[:, 0], (low + high) / 2, high - low, boxes[:, 5]
            rows[: len(boxes)] = order.random.permutation(np.column_stack(columns))  # the order settles collisions
        truths[len(order.indices) :, :, 3:] = -1, -1, self.recipe.class_only_weight  # somewhere in the image
        return torch.from_numpy(np.stack([rgb for rgb, _ in images])), torch.from_numpy(truths)

    def loss(self, network: nn.Module, batch: tuple[Tensor, ...], seen: int) -> Tensor:
        pixels, truths = batch
        spec = replace(self.spec, size=(pixels.shape[2], pixels.shape[1]))
        heads = network(_as_input(pixels, spec))
        loss, *others = (either_loss(heads, truths, spec, config, seen) for config in _parts(self.config))
        total = sum((other.total for other in others), loss.total)
        terms = sum((other.terms for other in others), loss.terms)
        boxes = (truths[..., 0] >= 0).sum().clamp(min=1)
        shares = torch.stack([loss.moved.sum(), loss.lost.sum() + loss.invalid.sum()]) / boxes
        return torch.cat([total[None], terms.mean(0), shares])

    def _detect(
        self, model: Model, images: int, variants: Sequence[ops.Settings]
    ) -> Iterator[tuple[Sample, np.ndarray, list[Detections]]]:
        """Each image's result with each of these settings, through the kernels that serve a plan."""
        for chunk, heads, geometry in outputs(model, self.validation(images), self.recipe.batch):
            results = [ops.nms(ops.decode(heads, self.spec, settings), geometry) for settings in variants]
            on_host = [ops.Boxes(*(part.cpu().numpy() for part in boxes)) for boxes in results]
            for image, (sample, rgb) in enumerate(chunk):
                yield sample, rgb, [boxes.detections(image, self.spec, sample.size) for boxes in on_host]

    def validate(self, model: Model, images: int) -> dict[str, float]:
        """An end-to-end model is scored with an NMS too, and its spec then says whether to use one."""
        subset: list[ClassKey] | None = [*self.matched.labelled_classes()] if self.spec.tree else None
        options: Options = {"conf": CONF, "subset": subset, "multi_label": True}
        ious = [1.0, IOU] if self._end_to_end else [IOU]
        variants = [to_settings(options | {"iou": iou}, self.spec) for iou in ious]
        samples, found = [], []
        for sample, _, results in self._detect(model, images, variants):
            samples.append(sample)
            found.append([replace(one, class_id=self.matched.of_model[one.class_id]) for one in results])
        scores = [average_precision(samples, [one[at] for one in found]) for at in range(len(variants))]
        needs_nms = scores[-1]["ap"] > scores[0]["ap"] + CLEARLY_BETTER
        if self._end_to_end:
            model.spec = _with_nms(model.spec, needs_nms)
        return {name: scores[needs_nms][name] for name in self.scores}

    def has_learned(self, scores: Mapping[str, float]) -> bool:
        return scores["ap50"] >= LEAST_AP50

    def labelled(self, order: BatchIndices) -> list[tuple[np.ndarray, Detections]]:
        return [
            (rgb, Detections(boxes[:, 1:5], boxes[:, 5], boxes[:, 0].astype(int)))
            for rgb, boxes in self._augmented(order)
        ]

    def predicted(self, model: Model) -> list[tuple[np.ndarray, Detections]]:
        return [(rgb, found) for _, rgb, (found,) in self._detect(model, SHEET_IMAGES, [to_settings({}, model.spec)])]
