"""What the loop trains for. Detection and classification differ only in their batches, loss and scores."""

import abc
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from yolort.data.augment import Augmentation, Augmenter, Picture
from yolort.data.pictures import Pictures
from yolort.data.split import Note, Sample
from yolort.evaluation.classes import match_classes
from yolort.evaluation.evaluate import decoded
from yolort.models.model import Model
from yolort.runtime.engine import Found
from yolort.training.feed import Order
from yolort.training.material import Material
from yolort.training.sheets import SHEET_PICTURES, save_sheet


class Task(abc.ABC):
    """`losses` name what `loss` returns and `scores` what `validate` does. The first score picks the best weights.

    Args:
        material: its training images must have the classes of the model, in order.
        largest: the largest size that a batch will have.
    """

    losses: tuple[str, ...]
    scores: tuple[str, ...]

    def __init__(self, model: Model, material: Material, largest: tuple[int, int]) -> None:
        self.spec = model.spec
        self.training_images, self.validation_images = len(material.train.samples), len(material.val.samples)
        # Images with only a class come after the others, so that both share one cache.
        class_only = material.class_only.samples if material.class_only else []
        self.pictures = Pictures(material.train.samples + class_only, largest)
        self.matched = match_classes(self.spec.names, material.val)
        # Shuffled, so that the first few stand for all when time is short.
        shuffled = np.random.default_rng(0).permutation(self.validation_images)
        self._validation = [self.matched.samples[index] for index in shuffled]
        self.damaged: list[Note] = []  # validation images that failed only when they were decoded

    @abc.abstractmethod
    def batch(self, order: Order) -> tuple[Tensor, ...]:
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
    def labelled(self, order: Order) -> list[tuple[np.ndarray, Found]]:
        """A batch's RGB pictures with their labels."""

    @abc.abstractmethod
    def predicted(self, model: Model) -> list[tuple[np.ndarray, Found]]:
        """A few validation pictures with what `model` makes of them."""

    def augmenter(self, amounts: Augmentation, size: tuple[int, int], order: Order) -> Augmenter:
        def another() -> Picture:
            return self.pictures[int(order.random.integers(self.training_images))]

        return Augmenter(amounts, size, self.spec.resize, order.random, another)

    def validation(self, images: int) -> Iterator[tuple[Sample, np.ndarray]]:
        damaged = {note.where for note in self.damaged}
        return decoded((one for one in self._validation[:images] if str(one.image) not in damaged), self.damaged)

    def illustrate(self, model: Model, first: Order, folder: Path) -> None:
        labelled = self.labelled(first._replace(indices=first.indices[:SHEET_PICTURES]))
        save_sheet(folder / "batch.jpg", labelled[: 2 * SHEET_PICTURES], self.spec.names)
        save_sheet(folder / "predictions.jpg", self.predicted(model), self.spec.names)
