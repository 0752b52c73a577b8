"""The seams between a Detector, an engine, and whatever runs the network on the CPU."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from yolort.core.detections import Detections
from yolort.core.driver import Gpu
from yolort.core.frame import Frame
from yolort.core.heads import HeadTensors
from yolort.core.plan import PlanInfo
from yolort.core.settings import Settings


class Trace(NamedTuple):
    """One frame on its way through an engine, as float32."""

    input: np.ndarray
    heads: list[np.ndarray]  # and then any prototypes
    found: Detections
    decoded: np.ndarray | None  # see `postprocess.decoded_boxes`; None where decode is inside a TensorRT engine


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
    """A plan that is ready to run. Any thread may call, with any number of frames."""

    executor: str  # what runs the network, in words
    precision: str  # what it computes in here
    gpu: Gpu | None
    batch: int  # the frames that one call should bring, to fill a lane
    lanes: int  # how many calls can be under way at once
    stride: int  # it pads each frame only to a multiple of this, unless `rect` is off. With 0, to the plan's size
    max_det: int  # the most detections that it can return for a frame

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]:
        """`stages` gathers the seconds that each stage took."""

    def detect_with_each(self, frame: Frame, variants: Sequence[Settings]) -> list[Detections]:
        """One frame's result with each of these settings, which differ only in what they keep."""

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]: ...

    def close(self) -> None: ...


class FrameDetector(Protocol):
    """What a stream needs of a Detector."""

    info: PlanInfo
    threads: int

    @property
    def engine(self) -> Engine:
        """Raises YolortError once the detector is closed."""

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]: ...


class BoundNetwork(NamedTuple):
    """A network on the CPU, bound to the float32 buffers of one frame at one input size."""

    input: np.ndarray  # [1, 3, height, width]
    heads: Sequence[HeadTensors[np.ndarray]]  # each tensor is [1, channels, rows, columns], contiguous or channels-last
    run: Callable[[], object]
    # The same, but it may leave a cell's other branches unwritten where its scores are all below the given value; and
    # prototypes outside the boxes, in fractions of the input, that the given function finds once the heads are written.
    run_sparsely: Callable[[float, Callable[[], list[list[float]]]], object] | None = None
    preprocess: Callable[..., None] | None = None  # as `_C.Cpu.preprocess`, on the network's threads


class HostNetwork(NamedTuple):
    executor: str
    precision: str
    lanes: Sequence[Callable[[tuple[int, int]], BoundNetwork]]  # one for each frame that can be under way at once
    stride: int = 0  # it takes any multiples of this within the plan's size. With 0 it takes only that size
