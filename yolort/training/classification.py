"""The task of naming a whole image, which pretrains a detector's backbone."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from yolort.core.detections import Detections
from yolort.drawing.sheets import SHEET_IMAGES
from yolort.evaluation.in_torch import outputs, top_scores
from yolort.models.model import Model
from yolort.training.loader import BatchIndices
from yolort.training.recipe import ClassifierRecipe
from yolort.training.task import Task
from yolort.training.training_data import TrainingData


class Classification(Task):
    losses = ("loss",)
    scores = "top1", "top5"

    def __init__(self, model: Model, training_data: TrainingData, recipe: ClassifierRecipe) -> None:
        super().__init__(model, training_data, model.spec.size, recipe.bits)
        self.recipe = recipe

    def batch(self, order: BatchIndices) -> tuple[Tensor, ...]:
        """uint8 images, [batch, height, width, 3], and their classes. A damaged image's is -1."""
        augment = self.augmenter(self.recipe.augmentation, self.spec.size, order)
        images = [self.images[index] for index in order.indices.tolist()]
        classes = [int(boxes[0, 0]) if len(boxes) else -1 for _, boxes in images]
        return torch.from_numpy(np.stack([augment(image).rgb for image in images])), torch.tensor(classes)

    def loss(self, network: nn.Module, batch: tuple[Tensor, ...], seen: int) -> Tensor:
        pixels, classes = batch
        (logits,) = network(pixels.permute(0, 3, 1, 2) / 255)
        each = nn.functional.cross_entropy(
            logits.float(), classes, ignore_index=-1, reduction="none", label_smoothing=self.recipe.label_smoothing
        )
        return each.mean()[None]

    def validate(self, model: Model, images: int) -> dict[str, float]:
        return top_scores(model, self.validation(images), self.matched.of_model, self.recipe.batch)

    def has_learned(self, scores: Mapping[str, float]) -> bool:
        return scores["top1"] > 1 / self.spec.classes

    def labelled(self, order: BatchIndices) -> list[tuple[np.ndarray, Detections]]:
        pixels, classes = self.batch(order)
        return [_captioned(rgb, k, 1.0) for rgb, k in zip(pixels.numpy(), classes.tolist(), strict=True) if k >= 0]

    def predicted(self, model: Model) -> list[tuple[np.ndarray, Detections]]:
        return [
            _captioned(rgb, int(shares.argmax()), float(shares.max()))
            for chunk, (logits,), _ in outputs(model, self.validation(SHEET_IMAGES), self.recipe.batch)
            for (_, rgb), shares in zip(chunk, logits.softmax(1), strict=True)
        ]


def _captioned(rgb: np.ndarray, class_id: int, confidence: float) -> tuple[np.ndarray, Detections]:
    return rgb, Detections(np.array([[0.0, 0.0, *rgb.shape[1::-1]]]), np.array([confidence]), np.array([class_id]))
