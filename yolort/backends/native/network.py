"""Opening a plan's program on the CPU kernels. It needs neither ONNX nor torch."""

import functools
import math
import os
from typing import Any

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.interfaces import HostNetwork, HostStep
from yolort.core.plan import Plan

_MOST_GATHERED = 2**25  # elements, read and written
WITH_BF16 = "avx512_bf16"
_TITLES = {"avx2": "AVX2", "avx512": "AVX-512", WITH_BF16: "AVX-512 with bf16"}


def instruction_set() -> str | None:
    """The best that this processor has, up to any that YOLORT_MAX_ISA names. None where the kernels cannot run."""
    most = os.environ.get("YOLORT_MAX_ISA", "").lower() or WITH_BF16
    if most not in _TITLES:
        raise YolortError(f"YOLORT_MAX_ISA is {most!r}. Use one of {', '.join(_TITLES)}, or leave it out.")
    return next(reversed(_C.instruction_sets()[: list(_TITLES).index(most) + 1]), None)


def title(instructions: str) -> str:
    return f"yolort's kernels ({_TITLES[instructions]})"


def _precision_on(instructions: str, wanted: str) -> str:
    """The one that is wanted, or the next more exact one that the kernels have."""
    if wanted == "bf16":
        return "bf16" if instructions == WITH_BF16 else "int16"
    return "int16" if wanted == "int16" else "fp32"


def _check_sizes(operations: list[dict[str, Any]], payload: bytes) -> None:
    """Before anything is allocated. The kernels check every index themselves."""
    gathers = [one[name] for one in operations if one["kind"] == "gather" for name in ("input", "output")]
    moved = sum(abs(view["rows"] * view["columns"] * view["channels"]) for view in gathers)
    weights = sum(abs(one[name]["weights"][1]) for one in operations for name in ("filter", "depthwise") if name in one)
    # A weight takes four bytes, so each may be shared by four layers.
    if len(operations) > 4 * limits.LAYERS or moved > _MOST_GATHERED or weights > len(payload):
        raise ValueError("it is too large")


def _with_indices(operation: dict[str, Any]) -> dict[str, Any]:
    """A gather is stored as the reshape and the transposition that it does on a channels-first tensor."""
    if operation["kind"] != "gather":
        return operation
    before, after = (
        [operation[name][side] for side in ("rows", "columns", "channels")] for name in ("input", "output")
    )
    places = np.arange(math.prod(before), dtype=np.int32).reshape(before).transpose(2, 0, 1)
    moved = places.reshape(operation["view"]).transpose(operation["order"]).reshape(after[2], *after[:2])
    return operation | {"indices": moved.transpose(1, 2, 0).ravel().tolist()}


def load_program(
    program: Any, payload: bytes, image: int, heads: list[int], instructions: str, precision: str, threads: int
) -> _C.Network:
    """Packs the weights. `image` and `heads` count floats. Raises ValueError for a program that is not sound."""
    if instructions == WITH_BF16 and precision != "bf16":
        instructions = "avx512"
    try:
        _check_sizes(program["operations"], payload)
        operations = [_with_indices(operation) for operation in program["operations"]]
        return _C.Network(
            operations, payload, program["arena"], image, heads, instructions, precision != "fp32", threads
        )
    except (TypeError, LookupError, AttributeError, RuntimeError, MemoryError) as error:
        raise ValueError(str(error).partition("\n")[0]) from error


def pack(plan: Plan, instructions: str, threads: int) -> _C.Network:
    info, precision = plan.info, _precision_on(instructions, plan.info.precision)
    sizes = 3 * math.prod(info.spec.size), [math.prod(shape) for shape in info.head_shapes]
    try:
        return load_program(plan.program, plan.payload, *sizes, instructions, precision, threads)
    except ValueError as error:
        raise plan.cannot_run(f"its program for the CPU cannot be loaded ({error})") from error


def bind(plan: Plan, runner: _C.Runner) -> HostStep:
    """Buffers for one frame. The kernels write the heads channels-last, and decode reads them so."""
    image = np.empty((1, 3, *plan.info.spec.size[::-1]), np.float32)
    heads = [np.zeros((1, rows, columns, channels), np.float32) for channels, rows, columns in plan.info.head_shapes]
    run = functools.partial(runner.run, image.ravel(), [head.ravel() for head in heads])
    return HostStep(image, [head.transpose(0, 3, 1, 2) for head in heads], run)


def open_network(plan: Plan, instructions: str, threads: int) -> HostNetwork:
    """With a batch above 1, the threads are shared among that many frames, for higher throughput and latency."""
    network, count = pack(plan, instructions, threads), min(plan.info.batch, threads)
    try:
        runners = [_C.Runner(network, (threads + index) // count) for index in range(count)]
    except (MemoryError, RuntimeError) as error:
        raise YolortError(
            f"{plan.path}: there is no room for its memory or threads ({error}). Use fewer threads."
        ) from error
    if count == 1 and threads > 1:
        runners *= 2  # a second lane prepares its frame while the first one runs
    precision = _precision_on(instructions, plan.info.precision)
    return HostNetwork(title(instructions), precision, [bind(plan, runner) for runner in runners])
