"""The training loop: schedule, validation, checkpoints and logs. What is learnt is the `Task`'s business."""

import contextlib
import functools
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.runs import BEST, LAST
from yolort.models.checkpoint import read_checkpoint, save_checkpoint
from yolort.training.learner import DivergedError, Learner
from yolort.training.loader import Loader
from yolort.training.metrics import Metrics
from yolort.training.recipe import Recipe
from yolort.training.schedule import Clock, Position, advance
from yolort.training.task import Task
from yolort.training.world import World

SAVE_EVERY = 60.0  # seconds of work that a kill can undo
VALIDATIONS = 20  # in a run of so many epochs
VALIDATION_SHARE = 0.03  # of a time budget, besides the last validation
LAST_VALIDATION_SHARE = 0.1
DIVERGED = 1000  # times the loss of a run's first step


class Loop:
    """Trains until the recipe's epochs or minutes are spent. `record` is stored in each checkpoint."""

    def __init__(
        self, task: Task, learner: Learner, folder: Path, position: Position, clock: Clock, record: dict[str, Any]
    ) -> None:
        self.task, self.learner, self.folder, self.position = task, learner, folder, position
        self.clock, self.record = clock, record
        self.recipe: Recipe = learner.recipe
        self.world: World = learner.world
        self._losses: list[Tensor] = []
        self._saved_at = self._validated_at = clock()
        self._step_seconds = self._save_seconds = 0.0
        self._validation_seconds: float | None = None

    def run(self, workers: int) -> None:
        loader = Loader(self.task.batch, self.task.training_images, self.recipe, self.world, workers)
        with contextlib.ExitStack() as stack:
            stack.callback(loader.close)
            if not self.world.is_main:
                while self.position.progress < 1:
                    self._step(loader)
                return
            metrics = Metrics(self.folder, self.task.losses, self.task.scores, self.position.step)
            stack.callback(metrics.close)
            self._save_last()
            bar = stack.enter_context(progress())
            row = bar.add_task("training", total=1)
            while self.position.progress < 1:
                self._step(loader)
                epoch = self.position.step / loader.steps_per_epoch
                text = f"epoch {epoch:.1f}  loss {self._losses[-1][0]:.3f}"
                bar.update(row, completed=self.position.progress, description=text)
                if epoch.is_integer() or self.position.progress >= 1:
                    self._end_epoch(epoch, metrics)
                elif self.clock() - self._saved_at > SAVE_EVERY:
                    self._save_last()
            metrics.draw()
            best = read_checkpoint(self.folder / BEST)[0].to(self.world.device)
            self.task.illustrate(best, loader.order(0, 0.0), self.folder)

    def _step(self, loader: Loader) -> None:
        at, began = self.position, self.clock()
        seen = at.step * self.recipe.batch * self.world.size
        loss = functools.partial(self.task.loss, batch=loader.take(at.step, at.progress), seen=seen)
        self.world.seed(hash((self.recipe.seed, at.step, self.world.rank)))  # for dropout, also after resuming
        try:
            self._losses.append(self.learner.step(loss, at.step, at.progress))
            self._check_loss(float(self._losses[-1][0]))
        except DivergedError as error:
            kept = self.folder / (BEST if at.best else LAST)
            raise YolortError(
                f"{error}. The last good checkpoint is {kept}. Start again with a lower --lr or --precision fp32."
            ) from None
        at.step += 1
        spent = self.clock() - began
        self._step_seconds = min(spent, 0.9 * self._step_seconds + 0.1 * spent) if self._step_seconds else spent
        if self.recipe.epochs:
            at.progress = at.step / (self.recipe.epochs * loader.steps_per_epoch)
        else:
            at.progress = self.world.share(advance(at.progress, spent, self._budget - self._reserve() - self.clock()))

    def _check_loss(self, loss: float) -> None:
        """Both losses are finite for any finite input, so a network with no batch norm can blow up and give no NaN."""
        usual = self.record.setdefault("usual_loss", max(loss, 1.0))
        if self.world.share(loss / usual) > DIVERGED:
            raise DivergedError(f"training diverged at step {self.position.step:,}, where the loss is {loss:.3g}")

    @property
    def _budget(self) -> float:
        return 60 * (self.recipe.minutes or 0)

    def _reserve(self) -> float:
        """Seconds to keep for the last validation, the checkpoints and the images."""
        validation = self._validation_seconds or self._validation_count() * self._validation_guess()
        images = min(4.0, 0.1 * self._budget) + 2 * self._step_seconds
        return 1.5 * validation + 3 * self._save_seconds + images + 0.005 * self._budget

    def _validation_guess(self) -> float:
        """Seconds an image: the forward third of a step, and no less than it takes to decode and match one."""
        return max(0.01, 0.4 * self._step_seconds / self.recipe.batch)

    def _validation_count(self) -> int:
        if self.recipe.epochs:
            return self.task.validation_images
        affordable = max(16, int(LAST_VALIDATION_SHARE * self._budget / self._validation_guess()))
        return int(self.record.get("validation_images") or min(self.task.validation_images, affordable))

    def _validation_is_due(self, epoch: float) -> bool:
        if self.position.progress >= 1:
            return True
        if self.recipe.epochs:
            return epoch % -(-self.recipe.epochs // VALIDATIONS) == 0
        cost = self._validation_seconds or self._validation_count() * self._validation_guess()
        spare = self._budget - self._reserve() - self.clock()
        return cost < min(VALIDATION_SHARE * (self.clock() - self._validated_at), spare / 2)

    def _end_epoch(self, epoch: float, metrics: Metrics) -> None:
        means = torch.stack(self._losses).mean(0).tolist()
        self._losses.clear()
        scores = self._validate(epoch) if self._validation_is_due(epoch) else {}
        row = {"epoch": epoch, "step": self.position.step, "seconds": self.clock(), "lr": self.learner.rate}
        metrics.add(row | dict(zip(self.task.losses, means, strict=True)) | scores)
        if scores:
            shown = "  ".join(f"{name} {value:.3f}" for name, value in scores.items())
            place = f"{self.position.progress:4.0%}  epoch {epoch:<6.4g} {self.clock():5.0f} s"
            log.info(f"{place}  loss {means[0]:.3f}  {shown}")
        if scores or self.clock() - self._saved_at > SAVE_EVERY:
            self._save_last()

    def _validate(self, epoch: float) -> dict[str, float]:
        began, count = self.clock(), self._validation_count()
        if count < self.task.validation_images and "validation_images" not in self.record:
            log.info(f"To keep to the time, validation uses {count:,} of {self.task.validation_images:,} images.")
        self.record["validation_images"] = count
        scores, best = self.task.validate(self.learner.average, count), self.position.best
        goal = self.task.scores[0]
        if best is None or scores[goal] >= best[goal]:
            self.position.best = scores | {"epoch": epoch}
            extra = {"scores": self.position.best, "trained_on": self.record["trained_on"]}
            save_checkpoint(self.learner.average, self.folder / BEST, extra=extra)
        self._validated_at = self.clock()
        self._validation_seconds = self._validated_at - began
        return scores

    def _save_last(self) -> None:
        self.position.seconds = self.clock()
        extra = self.record | {"position": asdict(self.position)}
        save_checkpoint(self.learner.average, self.folder / LAST, self.learner.state(), extra)
        self._saved_at = self.clock()
        self._save_seconds = self._saved_at - self.position.seconds
