"""What the loop trains for. Detection and classification differ only in their batches, loss and scores."""

import abc
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from yolort.common.runs import BATCH, PREDICTIONS
from yolort.core.detections import Detections
from yolort.data.augment import Augmentation, Augmenter, LabelledImage
from yolort.data.image_cache import ImageCache
from yolort.data.split import Note, Sample
from yolort.drawing.sheets import SHEET_IMAGES, save_sheet
from yolort.evaluation.evaluate import decoded
from yolort.metrics.classes import match_classes
from yolort.models.model import Model
from yolort.training.loader import BatchIndices
from yolort.training.training_data import TrainingData


class Task(abc.ABC):
    """`losses` name what `loss` returns and `scores` what `validate` does. The first score picks the best weights.

    Args:
        training_data: its training images must have the classes of the model, in order.
        largest: the largest size that a batch will have.
        bits: the depth of 16-bit images that state none.
    """

    losses: tuple[str, ...]
    scores: tuple[str, ...]

    def __init__(self, model: Model, training_data: TrainingData, largest: tuple[int, int], bits: int | None) -> None:
        self.spec = model.spec
        self.training_images, self.validation_images = len(training_data.train.samples), len(training_data.val.samples)
        # Images with only a class come after the others, so that both share one cache.
        class_only = training_data.class_only.samples if training_data.class_only else []
        self.images = ImageCache(training_data.train.samples + class_only, largest, bits=bits)
        self.matched = match_classes(self.spec.names, training_data.val)
        # Shuffled, so that the first few stand for all when time is short.
        shuffled = np.random.default_rng(0).permutation(self.validation_images)
        self._validation = [self.matched.samples[index] for index in shuffled]
        self.damaged: list[Note] = []  # validation images that failed only when they were decoded

    @abc.abstractmethod
    def batch(self, order: BatchIndices) -> tuple[Tensor, ...]:
        """Tensors on the CPU. Called from any thread."""

    @abc.abstractmethod
    def loss(self, network: nn.Module, batch: tuple[Tensor, ...], seen: int) -> Tensor:
        """One value for each of `losses`. The first is minimised, and `seen` counts the images so far."""

    @abc.abstractmethod
    def validate(self, model: Model, images: int) -> dict[str, float]:
        """Score `model` on so many validation images, the same ones each time."""

    @abc.abstractmethod
    def has_learned(self, scores: Mapping[str, float]) -> bool:
        """Whether these validation scores are clearly better than guessing."""

    @abc.abstractmethod
    def labelled(self, order: BatchIndices) -> list[tuple[np.ndarray, Detections]]:
        """A batch's RGB images with their labels."""

    @abc.abstractmethod
    def predicted(self, model: Model) -> list[tuple[np.ndarray, Detections]]:
        """A few validation images with what `model` makes of them."""

    def augmenter(self, amounts: Augmentation, size: tuple[int, int], order: BatchIndices) -> Augmenter:
        def another() -> LabelledImage:
            return self.images[int(order.random.integers(self.training_images))]

        return Augmenter(amounts, size, self.spec.resize, order.random, another)

    def validation(self, images: int) -> Iterator[tuple[Sample, np.ndarray]]:
        damaged = {note.where for note in self.damaged}
        sound = (one for one in self._validation[:images] if str(one.image) not in damaged)
        return decoded(sound, self.damaged, self.images.bits)

    def illustrate(self, model: Model, first: BatchIndices, folder: Path) -> None:
        labelled = self.labelled(first._replace(indices=first.indices[:SHEET_IMAGES]))
        save_sheet(folder / BATCH, labelled[: 2 * SHEET_IMAGES], self.spec.names)
        save_sheet(folder / PREDICTIONS, self.predicted(model), self.spec.names)
