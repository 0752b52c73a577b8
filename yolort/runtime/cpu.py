"""From frames to boxes on the CPU: a network, between the C++ kernels. It does without torch."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from yolort import _C, limits
from yolort.errors import YolortError
from yolort.ops.frames import Frame
from yolort.ops.settings import GEOMETRY_WORDS, Settings, box_count, head_spec
from yolort.runtime.driver import Gpu
from yolort.runtime.engine import Found, Stopwatch, Trace, decoded_boxes
from yolort.runtime.host_network import HostNetwork, HostStep
from yolort.runtime.plan import Plan
from yolort.spec import Spec

T = TypeVar("T")


class Postprocess:
    """Decode and NMS for one frame, on float32 heads and a geometry that stay where they are."""

    def __init__(self, heads: Sequence[np.ndarray], geometry: np.ndarray, spec: Spec) -> None:
        self._spec, self._geometry, self._kernels = spec, geometry, _C.Cpu(1)
        boxes = box_count([head.shape for head in heads], spec.classes)
        self._described = heads, head_spec(spec), spec.tree and spec.tree.table
        self._candidates = np.empty((1, boxes), np.float32), np.empty((1, boxes, _C.RECORD_WORDS), np.int32)
        self._count = np.empty(1, np.int32)
        self._settings: Settings | None = None

    def __call__(self, settings: Settings) -> Found:
        if settings is not self._settings:
            row, class_conf = settings.packed(self._spec)
            self._shared = *self._described, row[None], class_conf[None], *self._candidates
            self._outputs = (
                np.empty((1, settings.max_det, 4), np.float32),
                np.empty((1, settings.max_det), np.float32),
                np.empty((1, settings.max_det), np.int32),
            )
            self._settings = settings
        self._kernels.decode(*self._shared)
        self._kernels.nms(*self._shared, self._geometry, *self._outputs, self._count)
        count = int(self._count[0])
        return Found(*(output[0, :count].copy() for output in self._outputs))

    def decoded(self) -> np.ndarray:
        return decoded_boxes(*(array[0] for array in self._candidates))


class _Lane:
    """The buffers of one frame in flight."""

    def __init__(self, step: HostStep, spec: Spec) -> None:
        self._input, self._heads, self._run = step
        self._letterbox, self._kernels = spec.resize == "letterbox", _C.Cpu(1)
        self._geometry = np.empty((1, GEOMETRY_WORDS), np.float32)
        self._postprocess = Postprocess(self._heads, self._geometry, spec)

    def detect(self, frame: Frame, settings: Settings, stages: dict[str, float] | None = None) -> Found:
        watch = Stopwatch(stages)
        self._kernels.preprocess([frame.to_host().native], self._letterbox, self._input, self._geometry)
        watch.lap("preprocess")
        self._run()
        watch.lap("network")
        found = self._postprocess(settings)
        watch.lap("postprocess")
        return found

    def trace(self, frame: Frame, settings: Settings) -> Trace:
        found = self.detect(frame, settings)
        return Trace(
            self._input[0].copy(), [head[0].copy() for head in self._heads], found, self._postprocess.decoded()
        )


class CpuEngine:
    """Runs each frame alone, on the first of the network's lanes that is free."""

    gpu: Gpu | None = None
    max_det = limits.DETECTIONS

    def __init__(self, plan: Plan, network: HostNetwork) -> None:
        self.precision, self.lanes, self._path = network.precision, len(network.steps), plan.path
        self._idle: queue.LifoQueue[_Lane] = queue.LifoQueue()
        for step in network.steps:
            self._idle.put(_Lane(step, plan.description.spec))
        self._workers = ThreadPoolExecutor(self.lanes, "yolort-cpu")

    def _each(self, frames: Sequence[Frame], work: Callable[[_Lane, Frame], T]) -> list[T]:
        def run(frame: Frame) -> T:
            lane = self._idle.get()
            try:
                return work(lane, frame)
            finally:
                self._idle.put(lane)

        if len(frames) == 1:
            return [run(frames[0])]
        try:
            results = self._workers.map(run, frames)
        except RuntimeError as error:  # the workers have been shut down
            raise YolortError(f"{self._path}: this Detector was closed during the call. Make a new one.") from error
        return list(results)

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Found]:
        return self._each(frames, lambda lane, frame: lane.detect(frame, settings, stages))

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        return self._each(frames, lambda lane, frame: lane.trace(frame, settings))

    def close(self) -> None:
        self._workers.shutdown()
