"""The processes that train together: one, or as many as `torchrun` started."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist

from yolort.evaluation.in_torch import torch_device

_PATIENCE = datetime.timedelta(hours=2)  # the others wait while the first process validates
_TEXT_BYTES = 4096


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The first process alone validates and writes files."""
        return self.rank == 0

    def share(self, value: float) -> float:
        """The first process's `value`."""
        if self.size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.broadcast(tensor, 0)
        return tensor.item()

    def decide(self, choose: Callable[[], str]) -> str:
        """What `choose` returns in the first process. Sent as bytes, since torch would pickle an object."""
        text = os.fsencode(choose() if self.is_main else "")
        if self.size > 1:
            tensor = torch.tensor(list(text.ljust(_TEXT_BYTES, b"\0")), dtype=torch.uint8, device=self.device)
            dist.broadcast(tensor, 0)
            text = bytes(tensor.tolist()).rstrip(b"\0")
        return os.fsdecode(text)

    def seed(self, seed: int) -> None:
        """Seed the generators that `joined` puts back, and not those of other GPUs."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def wrap(self, module: torch.nn.Module) -> torch.nn.Module:
        """`module`, with its gradients averaged over the processes."""
        return module if self.size == 1 else torch.nn.parallel.DistributedDataParallel(module)


@contextlib.contextmanager
def joined(device: str | None) -> Iterator[World]:
    """The world of this process. Torch's device and random state are put back afterwards."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    chosen = torch_device(device, int(os.environ.get("LOCAL_RANK", 0)))
    gpus = [chosen] if chosen.type == "cuda" else []
    with (
        torch.cuda.device(chosen) if gpus else contextlib.nullcontext(),
        torch.random.fork_rng(gpus, device_type="cuda"),
    ):
        if size == 1:
            yield World(chosen)
            return
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=_PATIENCE)
        try:
            yield World(chosen, dist.get_rank(), size)
        finally:
            dist.destroy_process_group()
