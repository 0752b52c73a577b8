"""Batches made ahead of the loop by threads. Decoding and warping release the GIL, and threads share one cache."""

import collections
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolort.training.recipe import Recipe
from yolort.training.world import World


class BatchIndices(NamedTuple):
    """What to put in a batch. The same step of the same run always gets the same indices and random numbers."""

    indices: np.ndarray
    step: int
    progress: float
    random: np.random.Generator


def default_workers(device: torch.device, cores: int) -> int:
    """On a CPU the network wants every core, and a batch is quick beside it."""
    return min(8, cores) if device.type == "cuda" else 0


class Loader:
    def __init__(
        self,
        make: Callable[[BatchIndices], tuple[Tensor, ...]],
        images: int,
        recipe: Recipe,
        world: World,
        workers: int,
    ) -> None:
        self._make, self._images, self._recipe, self._world = make, images, recipe, world
        self.steps_per_epoch = -(-images // (recipe.batch * world.size))
        self._workers = workers
        self._pool = ThreadPoolExecutor(max(1, self._workers), "yolort-loader")
        self._ahead: collections.deque[Future[tuple[Tensor, ...]]] = collections.deque()
        self._shuffled = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        order = np.random.default_rng([self._recipe.seed, 0, epoch]).permutation(self._images)
        return np.resize(order, (self.steps_per_epoch, self._world.size, self._recipe.batch))[:, self._world.rank]

    def order(self, step: int, progress: float) -> BatchIndices:
        """In a run of so many epochs, `progress` is worked out from `step`."""
        if self._recipe.epochs:
            progress = step / (self._recipe.epochs * self.steps_per_epoch)
        epoch, within = divmod(step, self.steps_per_epoch)
        random = np.random.default_rng([self._recipe.seed, 1, step, self._world.rank])
        return BatchIndices(self._shuffled(epoch)[within], step, progress, random)

    def take(self, step: int, progress: float) -> tuple[Tensor, ...]:
        """The batch for `step`, on the device. Steps are taken in order."""
        if not self._workers:
            batch = self._staged(self.order(step, progress))
        else:
            while len(self._ahead) <= self._workers:
                self._ahead.append(self._pool.submit(self._staged, self.order(step + len(self._ahead), progress)))
            batch = self._ahead.popleft().result()
        return tuple(tensor.to(self._world.device, non_blocking=True) for tensor in batch)

    def _staged(self, order: BatchIndices) -> tuple[Tensor, ...]:
        batch = self._make(order)
        if self._world.device.type != "cuda":
            return batch
        with torch.cuda.device(self._world.device):
            return tuple(tensor.pin_memory() for tensor in batch)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
