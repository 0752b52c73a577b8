"""From frames to boxes on the CPU: a network, between the C++ kernels. It does without torch."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.core.driver import Gpu
from yolort.core.frame import Frame
from yolort.core.interfaces import HostNetwork, HostStep, Stopwatch, Trace
from yolort.core.plan import Plan
from yolort.core.postprocess import HostMemory, Postprocess, Results, Thresholds, decoded_boxes
from yolort.core.settings import Settings
from yolort.core.spec import Spec

T = TypeVar("T")


class HostPostprocess:
    """Decode and NMS for one frame, on float32 heads and a geometry that stay where they are."""

    def __init__(self, heads: Sequence[np.ndarray], geometry: np.ndarray, spec: Spec) -> None:
        self._heads, self._geometry, self._spec, self._kernels = heads, geometry, spec, _C.Cpu(1)
        self._postprocess = Postprocess(spec, [head.shape for head in heads], 1, HostMemory())
        self._settings: Settings | None = None

    def __call__(self, settings: Settings) -> Detections:
        if settings is not self._settings:
            self._thresholds = Thresholds.of(settings, self._spec, 1, HostMemory())
            self._results, self._settings = Results.allocate(1, settings.max_det, HostMemory()), settings
        self._postprocess.run(self._kernels, self._heads, self._thresholds, self._geometry, self._results)
        return self._results.detections(0, self._spec)

    def decoded(self) -> np.ndarray:
        return decoded_boxes(self._postprocess.best[0], self._postprocess.records[0])


class _Lane:
    """The buffers of one frame in flight."""

    def __init__(self, step: HostStep, spec: Spec) -> None:
        self._input, self._heads, self._run = step
        self._fields, self._kernels = spec.preprocessing.fields(spec.resize), _C.Cpu(1)
        self._geometry = np.empty((1, _C.GEOMETRY_WORDS), np.float32)
        self._postprocess = HostPostprocess(self._heads, self._geometry, spec)

    def detect(self, frame: Frame, settings: Settings, stages: dict[str, float] | None = None) -> Detections:
        watch = Stopwatch(stages)
        self._kernels.preprocess([frame.to_host().native], self._fields, self._input, self._geometry)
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


class HostEngine:
    """Runs each frame alone, on the first of the network's lanes that is free."""

    gpu: Gpu | None = None
    batch, max_det = 1, limits.DETECTIONS

    def __init__(self, plan: Plan, network: HostNetwork) -> None:
        self.precision, self.lanes, self._path = network.precision, len(network.steps), plan.path
        self.executor = network.executor
        self._idle: queue.LifoQueue[_Lane] = queue.LifoQueue()
        for step in network.steps:
            self._idle.put(_Lane(step, plan.info.spec))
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
    ) -> list[Detections]:
        return self._each(frames, lambda lane, frame: lane.detect(frame, settings, stages))

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        return self._each(frames, lambda lane, frame: lane.trace(frame, settings))

    def close(self) -> None:
        self._workers.shutdown()
