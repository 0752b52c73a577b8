"""What this machine can do at best, and how much a network asks of it."""

import functools

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.compare import Bench
from yolort import Model
from yolort.core.timing import measure

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "int16": torch.float32}


@functools.cache
def flops_a_second(bench: Bench, precision: str) -> float:
    """The better of a large matrix product and a large 3x3 convolution, on random values."""
    side, channels, batch = (1536, 256, 4) if bench.device == "cpu" else (8192, 512, 128)
    like = functools.partial(torch.randn, device=bench.device, dtype=DTYPES[precision])
    a, x, weight = like(side, side), like(batch, 40, 40, channels), like(channels, 3, 3, channels)
    x, weight = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    calls = {"product": lambda: a @ a, "convolution": lambda: torch.conv2d(x, weight, padding=1)}
    work = {"product": 2 * side**3, "convolution": 2 * 9 * channels * x.numel()}
    times = measure({name: bench.finished(call) for name, call in calls.items()}, bench.seconds / 2)
    return max(1e3 * work[name] / timing.p50 for name, timing in times.items())


@functools.cache
def bytes_a_second(bench: Bench) -> float:
    """Read plus written, in a copy that no cache holds."""
    source = torch.ones(2**28 if bench.device == "cpu" else 2**30, dtype=torch.uint8, device=bench.device)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    return 2e3 * len(source) / measure({"copy": bench.finished(copy)}, bench.seconds / 2)["copy"].p50


def network_flops(model: Model) -> int:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, *model.spec.size[::-1]))
    return counter.get_total_flops()
