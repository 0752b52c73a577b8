"""The cpu backend: OpenVINO runs the network, between the C++ kernels. It does without torch."""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from yolort import _C
from yolort.ops.frames import Frame
from yolort.ops.settings import GEOMETRY_WORDS, Settings, box_count, head_spec
from yolort.runtime.engine import Found, Stopwatch, Trace
from yolort.runtime.plan import Description, Plan
from yolort.runtime.quiet import import_openvino
from yolort.spec import Spec

T = TypeVar("T")
_OPENVINO_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


@functools.cache
def core() -> Any:
    """One for the process, never freed: a Core that goes can leave its thread a signal stack that is unmapped."""
    return import_openvino().Core()


def native_precisions() -> set[str]:
    """The floating-point types that this processor computes in."""
    listed = {name.lower() for name in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")}
    if "bf16" in listed and str(core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()) != "bf16":
        listed.remove("bf16")  # AVX-512 without its bf16 instructions only imitates it, slowly
    return (listed | {"fp32"}) & set(_OPENVINO_TYPES)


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


class _Lane:
    """The buffers of one frame in flight."""

    def __init__(self, request: Any, description: Description) -> None:
        spec, tensor = description.spec, import_openvino().Tensor
        self._request, self._letterbox, self._kernels = request, spec.resize == "letterbox", _C.Cpu(1)
        self._input = np.empty((1, 3, spec.size[1], spec.size[0]), np.float32)
        self._heads = [np.empty((1, *shape), np.float32) for shape in description.head_shapes]
        self._geometry = np.empty((1, GEOMETRY_WORDS), np.float32)
        self._postprocess = Postprocess(self._heads, self._geometry, spec)
        request.set_input_tensor(tensor(self._input, shared_memory=True))
        for index, head in enumerate(self._heads):
            request.set_output_tensor(index, tensor(head, shared_memory=True))

    def detect(self, frame: Frame, settings: Settings, stages: dict[str, float] | None = None) -> Found:
        watch = Stopwatch(stages)
        self._kernels.preprocess([frame.to_host().native], self._letterbox, self._input, self._geometry)
        watch.lap("preprocess")
        self._request.infer(share_outputs=True)
        watch.lap("network")
        found = self._postprocess(settings)
        watch.lap("postprocess")
        return found

    def trace(self, frame: Frame, settings: Settings) -> Trace:
        found = self.detect(frame, settings)
        return Trace(self._input[0].copy(), [head[0].copy() for head in self._heads], found)


class CpuEngine:
    """Frames run one to a request. A plan with a batch of 1 gives all the cores to one frame at a time; a larger batch
    shares them among that many frames, which finishes more frames a second.
    """

    def __init__(self, plan: Plan, threads: int) -> None:
        description = plan.description
        floats = description.precision if description.precision in native_precisions() else "fp32"
        self.precision = "int8" if description.precision == "int8" else floats
        config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[floats], "ENABLE_CPU_PINNING": False}
        config["INFERENCE_NUM_THREADS"] = threads
        streams = min(description.batch, threads)
        config |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(streams)} if streams > 1 else {}
        self.lanes = streams + (threads > 1)  # the extra one prepares its frame while the others run
        self._idle: queue.LifoQueue[_Lane] = queue.LifoQueue()
        try:
            model = core().read_model(plan.payload)
            model.reshape([1, 3, description.spec.size[1], description.spec.size[0]])
            compiled = core().compile_model(model, "CPU", config)
            for _ in range(self.lanes):
                self._idle.put(_Lane(compiled.create_infer_request(), description))
        except Exception as error:  # OpenVINO's front ends raise plain Exceptions
            raise plan.cannot_run(f"OpenVINO cannot load it ({str(error).strip().splitlines()[-1]})") from error
        self._workers = ThreadPoolExecutor(self.lanes, "yolort-cpu")

    def _each(self, frames: Sequence[Frame], work: Callable[[_Lane, Frame], T]) -> list[T]:
        def run(frame: Frame) -> T:
            lane = self._idle.get()
            try:
                return work(lane, frame)
            finally:
                self._idle.put(lane)

        return list(self._workers.map(run, frames) if len(frames) > 1 else map(run, frames))

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Found]:
        return self._each(frames, lambda lane, frame: lane.detect(frame, settings, stages))

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        return self._each(frames, lambda lane, frame: lane.trace(frame, settings))

    def close(self) -> None:
        self._workers.shutdown()
