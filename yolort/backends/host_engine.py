"""From frames to boxes on the CPU: a network, between the C++ kernels. It does without torch."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.core.driver import Gpu
from yolort.core.frame import Frame
from yolort.core.heads import tensors_of
from yolort.core.interfaces import BoundNetwork, HostNetwork, Stopwatch, Trace
from yolort.core.plan import Plan
from yolort.core.postprocess import Boxes, HostMemory, Postprocess, Thresholds, decoded_boxes
from yolort.core.preprocessing import least_input
from yolort.core.settings import Settings
from yolort.core.spec import Spec

T = TypeVar("T")
_SIZES_KEPT = 8  # by each lane


def _pipeline(
    bind: Callable[[tuple[int, int]], BoundNetwork], spec: Spec, size: tuple[int, int]
) -> tuple[BoundNetwork, Postprocess]:
    bound = bind(size)
    grids = [tensors_of([head])[0].shape for head in bound.heads]
    return bound, Postprocess(replace(spec, size=size), grids, 1, HostMemory())


class _Lane:
    """The buffers of one frame in flight."""

    def __init__(self, bind: Callable[[tuple[int, int]], BoundNetwork], spec: Spec, stride: int) -> None:
        self.lock = threading.Lock()
        self._spec = spec
        self._stride = stride
        self._pipeline = functools.lru_cache(_SIZES_KEPT)(functools.partial(_pipeline, bind, spec))
        self._fields = spec.preprocessing.fields(spec.resize)._replace(fit=spec.size)
        self._kernels = _C.Cpu(1)
        self._geometry = np.empty((1, _C.GEOMETRY_WORDS), np.float32)
        self._settings: Settings | None = None

    def _input_size(self, frame: Frame, settings: Settings) -> tuple[int, int]:
        if not (self._stride and settings.rect):
            return self._spec.size
        return least_input(_C.placement(*frame.size, *self._spec.size, self._fields)[2:], self._stride)

    def detect(self, frame: Frame, settings: Settings, stages: dict[str, float] | None = None) -> Detections:
        watch = Stopwatch(stages)
        network, postprocess = self._pipeline(self._input_size(frame, settings))
        preprocess = network.preprocess or self._kernels.preprocess
        preprocess([frame.to_host().native], self._fields, network.input, self._geometry)
        watch.lap("preprocess")
        if settings is not self._settings:
            self._settings = None  # so that an interrupt leaves no half of the new ones in use
            self._thresholds = Thresholds.of(settings, self._spec, 1, HostMemory())
            self._boxes = Boxes.allocate(1, settings.max_det, HostMemory())
            self._least_passing = min(head.least_passing(float(np.min(settings.conf))) for head in self._spec.heads)
            self._settings = settings
        if network.run_sparsely:
            network.run_sparsely(self._least_passing)
        else:
            network.run()
        watch.lap("network")
        postprocess.run(self._kernels, network.heads, self._thresholds, self._geometry, self._boxes)
        found = self._boxes.detections(0, self._spec)
        watch.lap("postprocess")
        return found

    def trace(self, frame: Frame, settings: Settings) -> Trace:
        """The heads have what the sparse run wrote, and a dense run's values elsewhere."""
        network, postprocess = self._pipeline(self._input_size(frame, settings))
        for tensor in tensors_of(network.heads):
            tensor.fill(np.nan)
        found = self.detect(frame, settings)
        heads = [head.joined(tensors)[0] for head, tensors in zip(self._spec.heads, network.heads, strict=True)]
        if network.run_sparsely:
            network.run()
            for values, head, tensors in zip(heads, self._spec.heads, network.heads, strict=True):
                np.copyto(values, head.joined(tensors)[0], where=np.isnan(values))
        return Trace(network.input[0].copy(), heads, found, decoded_boxes(postprocess.best[0], postprocess.records[0]))


class HostEngine:
    """Runs each frame alone, on the first of the network's lanes that is free."""

    gpu: Gpu | None = None
    batch = 1
    max_det = limits.DETECTIONS

    def __init__(self, plan: Plan, network: HostNetwork) -> None:
        self.executor = network.executor
        self.precision = network.precision
        self.stride = network.stride
        self.lanes = len(network.lanes)
        self._path = plan.path
        self._lanes = [_Lane(bind, plan.info.spec, network.stride) for bind in network.lanes]
        self._turns = itertools.cycle(self._lanes)
        self._workers = ThreadPoolExecutor(self.lanes, "yolort-cpu")

    def _each(self, frames: Sequence[Frame], work: Callable[[_Lane, Frame], T]) -> list[T]:
        def run(frame: Frame) -> T:
            lane = next((lane for lane in self._lanes if not lane.lock.locked()), None) or next(self._turns)
            with lane.lock:  # Ctrl-C cannot lose a lock that `with` takes, as it could an item from a queue
                return work(lane, frame)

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
