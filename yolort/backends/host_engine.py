"""From frames to boxes on the CPU: a network, between the C++ kernels. It does without torch."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.core.driver import Gpu
from yolort.core.frame import Frame
from yolort.core.heads import tensors_of
from yolort.core.interfaces import BoundNetwork, HostNetwork, Stopwatch, Trace
from yolort.core.masks import windows_of
from yolort.core.photo import full_size, map_to_full_size
from yolort.core.plan import Plan
from yolort.core.postprocess import Boxes, HostMemory, Postprocess, Thresholds, decoded_boxes
from yolort.core.preprocessing import least_input
from yolort.core.settings import Settings
from yolort.core.spec import Spec

T = TypeVar("T")
_SIZES_KEPT = 8  # by each lane
_SETTINGS_KEPT = 2


def _pipeline(
    bind: Callable[[tuple[int, int]], BoundNetwork], spec: Spec, size: tuple[int, int]
) -> tuple[BoundNetwork, Postprocess]:
    bound = bind(size)
    grids = [tensors_of([head])[0].shape for head in bound.heads]
    return bound, Postprocess(replace(spec, size=size), grids, 1, HostMemory())


class _Selection(NamedTuple):
    """One set of settings as the kernels take it, and the memory for its results."""

    thresholds: Thresholds
    boxes: Boxes
    least_passing: float


def _selection(spec: Spec, settings: Settings) -> _Selection:
    least_passing = min(head.least_passing(float(np.min(settings.conf))) for head in spec.heads)
    boxes = Boxes.allocate(1, settings.max_det, spec.extra, HostMemory())
    return _Selection(Thresholds.of(settings, spec, 1, HostMemory()), boxes, least_passing)


class _Lane:
    """The buffers of one frame in flight."""

    def __init__(self, bind: Callable[[tuple[int, int]], BoundNetwork], spec: Spec, stride: int) -> None:
        self.lock = threading.Lock()
        self._spec = spec
        self._stride = stride
        self._pipeline = functools.lru_cache(_SIZES_KEPT)(functools.partial(_pipeline, bind, spec))
        self._selection = functools.lru_cache(_SETTINGS_KEPT)(functools.partial(_selection, spec))
        self._fields = spec.preprocessing.fields(spec.resize)._replace(fit=spec.size)
        self._kernels = _C.Cpu(1)
        self._geometry = np.empty((1, _C.GEOMETRY_WORDS), np.float32)

    def _input_size(self, frame: Frame, settings: Settings) -> tuple[int, int]:
        if not (self._stride and settings.rect):
            return self._spec.size
        return least_input(_C.placement(*frame.size, *self._spec.size, self._fields)[2:], self._stride)

    def detect(
        self, frame: Frame, variants: Sequence[Settings], stages: dict[str, float] | None = None
    ) -> list[Detections]:
        """The network runs once, whatever the number of variants."""
        watch = Stopwatch(stages)
        size = self._input_size(frame, variants[0])
        network, postprocess = self._pipeline(size)
        preprocess = network.preprocess or self._kernels.preprocess
        preprocess([frame.to_host().native], self._fields, network.input, self._geometry)
        map_to_full_size([frame], self._geometry)
        watch.lap("preprocess")
        selections = list(map(self._selection, variants))
        kept: list[np.ndarray] = []  # each variant's boxes

        def find_boxes() -> None:
            watch.lap("network")
            for thresholds, boxes, _ in selections[len(kept) :]:
                postprocess.run(self._kernels, network.heads, thresholds, self._geometry, boxes)
                kept.append(boxes.xyxy[0, : boxes.counts[0]])
            watch.lap("postprocess")

        def find_regions() -> list[list[float]]:
            find_boxes()
            scale, offset = np.tile(self._geometry[0, :4].reshape(2, 2), 2)
            return ((windows_of(np.concatenate(kept)) / scale + offset) / (size * 2)).tolist()

        if network.run_sparsely:
            network.run_sparsely(min(selection.least_passing for selection in selections), find_regions)
        else:
            network.run()
        find_boxes()
        results = [boxes.host_detections(self._kernels, self._spec, full_size(frame)) for _, boxes, _ in selections]
        watch.lap("postprocess")
        return results

    def trace(self, frame: Frame, settings: Settings) -> Trace:
        """The heads have what the sparse run wrote, and a dense run's values elsewhere."""
        network, postprocess = self._pipeline(self._input_size(frame, settings))
        for tensor in tensors_of(network.heads):
            tensor.fill(np.nan)
        (found,) = self.detect(frame, [settings])
        heads = [batch[0] for batch in self._spec.joined(network.heads)]
        if network.run_sparsely:
            network.run()
            for values, dense in zip(heads, self._spec.joined(network.heads), strict=True):
                np.copyto(values, dense[0], where=np.isnan(values))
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
        return self._each(frames, lambda lane, frame: lane.detect(frame, [settings], stages)[0])

    def detect_with_each(self, frame: Frame, variants: Sequence[Settings]) -> list[Detections]:
        return self._each([frame], lambda lane, frame: lane.detect(frame, variants))[0]

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        return self._each(frames, lambda lane, frame: lane.trace(frame, settings))

    def close(self) -> None:
        self._workers.shutdown()
