"""What every backend offers, and opening the one that a plan was built for."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from yolort.errors import YolortError
from yolort.ops.frames import Frame
from yolort.ops.settings import Settings
from yolort.runtime import hardware
from yolort.runtime.plan import Plan


class Found(NamedTuple):
    """One frame's detections, in arrays that belong to the caller."""

    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray


class Trace(NamedTuple):
    """One frame on its way through an engine, as float32."""

    input: np.ndarray
    heads: list[np.ndarray]
    found: Found


class Stopwatch:
    """Adds the seconds since the last lap to a stage."""

    def __init__(self, stages: dict[str, float] | None) -> None:
        self._stages = {} if stages is None else stages
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self._stages[stage] = self._stages.get(stage, 0.0) + now - self._last
        self._last = now


class Engine(Protocol):
    """Any thread may call, with any number of frames."""

    lanes: int  # how many calls can be under way at once
    precision: str  # what it computes in here

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Found]:
        """`stages` gathers the seconds that each stage took."""

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]: ...

    def close(self) -> None: ...


def why_it_cannot_run(plan: Plan, device: hardware.DeviceName = None) -> str | None:
    """What this machine lacks for a plan, as far as can be told without loading it."""
    description = plan.description
    if description.backend == "cpu":
        return None
    if reason := hardware.why_no_gpu():
        return f"it was built for the {description.backend} backend, but {reason}"
    if description.backend == "tensorrt":
        from yolort.runtime.gpu import tensorrt

        return tensorrt.why_not(description, hardware.gpu(hardware.gpu_index(device) or 0))
    return None


def open_engine(plan: Plan, device: hardware.DeviceName = None, threads: int | None = None) -> Engine:
    """A plan runs on the backend that it was built for, or not at all."""
    description, index = plan.description, hardware.gpu_index(device)
    if device is not None and (index is None) != (description.backend == "cpu"):
        raise YolortError(
            f"{plan.path}: was built for the {description.backend} backend, which does not run on {device}. "
            f"Leave out the device, or build it with --device {device}."
        )
    if reason := why_it_cannot_run(plan, device):
        raise plan.cannot_run(reason)
    if description.backend == "cpu":
        from yolort.runtime.cpu import CpuEngine

        return CpuEngine(plan, hardware.thread_count(threads))
    from yolort.runtime.gpu.pipeline import open_gpu_engine

    return open_gpu_engine(plan, index or 0)
