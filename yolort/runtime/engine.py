"""What every backend offers, and opening the one that a plan was built for."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from yolort.errors import YolortError
from yolort.ops.frames import Frame
from yolort.ops.settings import Settings
from yolort.runtime.devices import DeviceName, parse_device, usable_gpus
from yolort.runtime.driver import Gpu
from yolort.runtime.hardware import thread_count
from yolort.runtime.plan import Description, Plan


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
    decoded: np.ndarray | None  # [boxes, 4] as decode left them, NaN where a box did not pass; None inside TensorRT


def decoded_boxes(best: np.ndarray, records: np.ndarray) -> np.ndarray:
    """`Trace.decoded`, from one image's candidates."""
    return np.where(best[:, None] > 0, records[:, :4].view(np.float32), np.nan)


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
    gpu: Gpu | None
    max_det: int  # the most detections that it can return for a frame

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Found]:
        """`stages` gathers the seconds that each stage took."""

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]: ...

    def close(self) -> None: ...


def _place(description: Description, device: DeviceName) -> tuple[Gpu | None, str | None]:
    """The first GPU that a GPU plan fits, or why there is none."""
    gpus, obstacle = usable_gpus(device)
    if obstacle:
        return None, f"it was built for the {description.backend} backend, but {obstacle}"
    if description.backend != "tensorrt":
        return gpus[0], None
    from yolort.runtime.gpu import tensorrt

    reasons = {gpu: tensorrt.why_not(description, gpu) for gpu in gpus}
    return next(((gpu, None) for gpu in gpus if not reasons[gpu]), (None, reasons[gpus[0]]))


def why_it_cannot_run(plan: Plan, device: DeviceName = None) -> str | None:
    """What this machine lacks for a plan, as far as can be told without loading it."""
    return None if plan.description.backend == "cpu" else _place(plan.description, device)[1]


def open_engine(plan: Plan, device: DeviceName = None, threads: int | None = None) -> Engine:
    """A plan runs on the backend that it was built for, or not at all."""
    description = plan.description
    if device is not None and (parse_device(device) == "cpu") != (description.backend == "cpu"):
        raise YolortError(
            f"{plan.path}: was built for the {description.backend} backend, which does not run on {device}. "
            f"Leave out the device, or build it with --device {device}."
        )
    if description.backend == "cpu":
        from yolort.runtime import openvino, openvino_process
        from yolort.runtime.cpu import CpuEngine

        open_network = openvino_process.open_network if openvino.is_forked() else openvino.open_network
        return CpuEngine(plan, open_network(plan, thread_count(threads)))
    gpu, reason = _place(description, device)
    if not gpu:
        raise plan.cannot_run(str(reason))
    from yolort.runtime.gpu.pipeline import open_gpu_engine

    return open_gpu_engine(plan, gpu)
