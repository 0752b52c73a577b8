"""Keeping torch to the cores that other programs leave free.

Torch's threads spin until the last of them finishes each operation. One thread that has to queue for a core
therefore stalls them all, and a step can take a hundred times as long as it would on a single thread.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from yolort.core.threads import allowed_cores, thread_count, usable_cores

WINDOW = 0.25  # seconds over which the load is measured; the kernel counts in hundredths
TOLERATED_LOAD = 0.35  # a core that others use less than this is still worth a thread


class Load(NamedTuple):
    """At the time `seconds`, the processor seconds that other programs have had on this process's `cores`."""

    seconds: float
    others: float
    cores: int


def read_load(stat: Path = Path("/proc/stat")) -> Load:
    cpus = {f"cpu{number}" for number in allowed_cores()}
    rows = [line.split() for line in stat.read_text().splitlines()] if os.access(stat, os.R_OK) else []
    ticks = sum(int(count) for row in rows if row[0] in cpus for count in row[1:4])  # user, nice and system
    return Load(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time(), len(cpus))


class Threads:
    """Sets torch's thread count to the free cores, up to `most`."""

    def __init__(self, most: int, read: Callable[[], Load] = read_load) -> None:
        self.most, self._read = most, read
        self._last = read()
        self._due = time.monotonic() + WINDOW

    def follow(self, *models: nn.Module) -> None:
        """Choose a count now, and keep it right between the layers of `models`: one stalled step can take a minute."""
        if self.most == 1:
            return
        time.sleep(max(0.0, self._due - time.monotonic()))
        self.adjust()
        for layer in (layer for model in models for layer in model.modules() if isinstance(layer, nn.Conv2d)):
            layer.register_forward_pre_hook(self._adjust_when_due)
            if layer.weight.requires_grad:
                layer.weight.register_post_accumulate_grad_hook(self._adjust_when_due)

    def _adjust_when_due(self, *_: object) -> None:
        if time.monotonic() >= self._due:
            self.adjust()

    def adjust(self) -> None:
        """By the load since the last call."""
        before, now = self._last, self._read()
        self._last, self._due = now, time.monotonic() + WINDOW
        taken = max(0.0, now.others - before.others) / (now.seconds - before.seconds)
        count = max(1, math.floor(now.cores - taken + TOLERATED_LOAD))
        if (count := min(count, self.most)) != torch.get_num_threads():
            torch.set_num_threads(count)


def core_share(threads: int | None) -> int:
    """The cores that one training process may use: `threads`, or its share of those that torchrun's processes have."""
    if threads is not None:
        return thread_count(threads)
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@contextlib.contextmanager
def limited_threads(threads: int | None) -> Iterator[Threads]:
    """Torch runs on one thread until `follow` is called. Its count is put back afterwards."""
    of_torch = torch.get_num_threads()
    # Torch's own count leaves out hyperthreads, and follows OMP_NUM_THREADS and the calling program.
    most = min(core_share(None), of_torch) if threads is None else core_share(threads)
    torch.set_num_threads(1)
    try:
        yield Threads(most)
    finally:
        torch.set_num_threads(of_torch)
