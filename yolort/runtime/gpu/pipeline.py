"""From frames to boxes on a GPU: one upload of the controls, one graph, one copy back."""

import contextlib
import queue as pool
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from yolort import _C
from yolort.errors import YolortError
from yolort.ops.frames import Frame
from yolort.ops.postprocess import Boxes
from yolort.ops.settings import Settings, box_count, head_spec
from yolort.ops.target import setting_up
from yolort.runtime.driver import Gpu
from yolort.runtime.engine import Found, Stopwatch, Trace, decoded_boxes
from yolort.runtime.gpu.buffers import Staging, controls_for, results_for
from yolort.runtime.gpu.queue import Queue
from yolort.runtime.plan import Description, Plan

LANES = 2  # one stages and uploads its frames while the other computes
_NO_KERNEL = "CUDA: no kernel image", "CUDA: the provided PTX"  # from csrc/cuda/launch.cuh


class Step(NamedTuple):
    """A network, bound to the buffers of one batch size."""

    run: Callable[[], Sequence[Tensor]]  # queues the work and returns the heads
    can_capture: Callable[[], bool] = lambda: True  # asked after a first run


class Network(Protocol):
    interleaved: bool  # whether it wants its input channels-last, padded to 8 channels

    def bind(self, queue: Queue, tensors: Mapping[str, Tensor]) -> Step:
        """`tensors` has "images", the controls and the results."""

    def warmed(self) -> None:
        """Every step has run once."""


class _Slot:
    """The buffers and the graph of one batch size. It is in no reference cycle, so it is freed with its engine."""

    def __init__(self, queue: Queue, network: Network, description: Description, batch: int) -> None:
        spec, target = description.spec, queue.target
        self.batch, self._queue, self._description = batch, queue, description
        self.controls, self.results = controls_for(queue, description, batch), results_for(queue, description, batch)
        shape = batch, _C.INTERLEAVED_CHANNELS if network.interleaved else 3, spec.size[1], spec.size[0]
        dtype = torch.float16 if description.is_half else torch.float32
        self.images = target.empty(shape, dtype, channels_last=network.interleaved)
        self._step = network.bind(queue, {"images": self.images, **self.controls.device, **self.results.device})
        if not description.plugins:
            boxes = box_count(description.head_shapes, spec.classes)
            self._candidates = target.empty((batch, boxes)), target.empty((batch, boxes, _C.RECORD_WORDS), torch.int32)
            self._described = head_spec(spec), spec.tree and target.upload(spec.tree.table)
        self.controls.upload()  # all zeros: grey frames, and a max_det of 0
        self._graph = self.captured(self._run)

    @property
    def stages(self) -> dict[str, Callable[[], None]]:
        stages = {"preprocess": self._preprocess, "network": self._network}
        return stages if self._description.plugins else stages | {"postprocess": self._postprocess}

    def captured(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """`work` runs once first: no capture allows what a first run does, and cuDNN has one in each thread."""
        work()
        self._queue.wait()
        return self._queue.capture(work) if self._step.can_capture() else None

    def launch(self) -> None:
        (self._graph or self._run)()

    def _preprocess(self) -> None:
        with self._queue.target.kernels() as kernels:
            kernels.preprocess(self.controls.device["table"], self.images)

    def _network(self) -> None:
        self.heads = self._step.run()

    def _postprocess(self) -> None:
        controls, results = self.controls.device, self.results.device
        shared = self.heads, *self._described, controls["settings"], controls["class_conf"], *self._candidates
        with self._queue.target.kernels() as kernels:
            kernels.decode(*shared)
            outputs = results["boxes"], results["scores"], results["classes"], results["counts"][:, 0]
            kernels.nms(*shared, controls["geometry"], *outputs)

    def _run(self) -> None:
        for stage in self.stages.values():
            stage()

    def fill(self, frames: Sequence[Frame], settings: Settings) -> None:
        host, spec, count = self.controls.host, self._description.spec, len(frames)
        with self._queue.target.kernels() as kernels:
            described = [frame.native for frame in frames], *spec.size, spec.resize == "letterbox"
            kernels.describe(*described, host["table"][:count], host["geometry"][:count])
        host["settings"][:count], host["class_conf"][:count] = settings.packed(spec)
        host["table"][count:] = host["settings"][count:] = 0
        host["settings"][count:, 0] = 1  # a conf that nothing passes
        self.controls.upload()

    def found(self, count: int) -> list[Found]:
        host = self.results.host
        return [
            Found(*(host[name][image, :rows].copy() for name in ("boxes", "scores", "classes")))
            for image, rows in enumerate(host["counts"][:count, 0].tolist())
        ]

    def decoded(self, image: int) -> np.ndarray | None:
        if self._description.plugins:
            return None
        return decoded_boxes(*(tensor[image].cpu().numpy() for tensor in self._candidates))


class _Lane:
    """A stream with its staging memory and its slots. It serves one call at a time."""

    def __init__(self, queue: Queue, network: Network, description: Description) -> None:
        sizes = {min(2**power, description.batch) for power in range(description.batch.bit_length() + 1)}
        self.queue = queue
        with queue.active():
            self._staging = Staging(queue)
            # The largest first, so that the smaller graphs fit into its memory.
            self._slots = [_Slot(queue, network, description, size) for size in sorted(sizes, reverse=True)]
        self._held: object = None
        weakref.finalize(self, queue.wait).atexit = False  # an engine that is dropped may still be running

    def start(self, frames: Sequence[Frame], settings: Settings, to_host: bool = True) -> _Slot:
        """Queue a batch. Its frames are held until the next batch, since the GPU may still be reading them.

        Args:
            to_host: also queue the copy of the results to the host. The caller must then `finish`.
        """
        self.queue.wait()  # the pinned buffers may still feed a batch that nobody waited for
        for device in {frame.arrays[0].device for frame in frames if frame.on_device}:
            self.queue.follow_caller(device)
        slot = next(slot for slot in reversed(self._slots) if slot.batch >= len(frames))
        with self.queue.active():
            self._held = frames, (moved := self._staging.upload(frames, borrow=to_host))
            slot.fill(moved, settings)
            slot.launch()
            if to_host:
                slot.results.download()
        return slot

    def finish(self) -> None:
        self.queue.wait()
        self._held = None


class GpuEngine:
    def __init__(self, description: Description, network: Network, queues: Sequence[Queue], gpu: Gpu) -> None:
        self.gpu: Gpu | None = gpu
        self.max_det = description.max_det
        self.lanes, self.precision, self._batch = len(queues), description.precision, description.batch
        self._queues = queues
        self._idle: pool.Queue[_Lane] = pool.Queue()
        for queue in queues:
            self._idle.put(_Lane(queue, network, description))
        network.warmed()

    @contextlib.contextmanager
    def _lane(self) -> Iterator[_Lane]:
        lane = self._idle.get()
        try:
            yield lane
        finally:
            self._idle.put(lane)

    def _batches(self, frames: Sequence[Frame]) -> list[Sequence[Frame]]:
        return [frames[start : start + self._batch] for start in range(0, len(frames), self._batch)]

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Found]:
        """Each batch starts on a free lane, if there is one, before the batch ahead of it is waited for."""
        found: list[Found] = []
        held: list[_Lane] = []
        running: deque[tuple[_Lane, _Slot, int]] = deque()
        watch = Stopwatch(stages)

        def finish_oldest() -> _Lane:
            lane, slot, count = running.popleft()
            lane.finish()
            found.extend(slot.found(count))
            watch.lap("device")
            return lane

        try:
            for batch in self._batches(frames):
                try:
                    # A caller that holds a lane never waits for a second one: two such callers would wait for ever.
                    held.append(lane := self._idle.get(block=not held))
                except pool.Empty:
                    lane = finish_oldest()
                running.append((lane, lane.start(batch, settings), len(batch)))
                watch.lap("upload")
            while running:
                finish_oldest()
        finally:
            for lane in held:
                self._idle.put(lane)
        return found

    def detect_on_device(self, frames: Sequence[Frame], settings: Settings) -> Boxes:
        if not frames:
            raise YolortError("on_device got no frames. Pass at least one.")
        parts = []
        for batch in self._batches(frames):
            with self._lane() as lane:
                results = lane.start(batch, settings, to_host=False).results.device
                # The copies are made on the caller's stream, whose memory they are; the lane then waits for them.
                lane.queue.lead_caller()
                rows = [results[name][: len(batch), : settings.max_det] for name in ("boxes", "scores", "classes")]
                parts.append([tensor.clone() for tensor in (*rows, results["counts"][: len(batch), 0])])
                lane.queue.follow_caller(lane.queue.target.device)
        return Boxes(*(torch.cat(column) if len(column) > 1 else column[0] for column in zip(*parts, strict=True)))

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        traces = []
        for batch in self._batches(frames):
            with self._lane() as lane:
                slot = lane.start(batch, settings)
                lane.finish()
                images, *heads = (
                    t.to("cpu", torch.float32, copy=True).numpy() for t in (slot.images[:, :3], *slot.heads)
                )
                for image, found in enumerate(slot.found(len(batch))):
                    traces.append(Trace(images[image], [head[image] for head in heads], found, slot.decoded(image)))
        return traces

    def time_kernels(self, frame: Frame, settings: Settings) -> dict[str, float]:
        """Milliseconds on the device for each stage of one frame, each replayed as a graph of its own."""
        with self._lane() as lane:
            slot = lane.start([frame], settings)
            heads, times = slot.heads, {}
            with setting_up, lane.queue.active():
                for name, stage in slot.stages.items():
                    times[f"device: {name}"] = lane.queue.milliseconds(slot.captured(stage) or stage)
                    slot.heads = heads  # those of the whole graph, which a capture of the network has replaced
                    slot.launch()
            lane.finish()
        return times

    def close(self) -> None:
        for queue in self._queues:
            queue.wait()


def open_gpu_engine(plan: Plan, gpu: Gpu) -> GpuEngine:
    from yolort.runtime.gpu.cudnn import CudnnNetwork
    from yolort.runtime.gpu.tensorrt import TensorRtNetwork

    try:
        queues = [Queue(gpu.number) for _ in range(LANES)]
        with setting_up, queues[0].active():
            is_engine = plan.description.backend == "tensorrt"
            network: Network = TensorRtNetwork(plan) if is_engine else CudnnNetwork(plan, queues[0].target)
            queues[0].wait()
            return GpuEngine(plan.description, network, queues, gpu)
    except torch.OutOfMemoryError as error:
        raise YolortError(
            f"{plan.path}: does not fit in the free memory of {gpu}. Build it with a smaller --batch."
        ) from error
    except RuntimeError as error:
        if not str(error).startswith(_NO_KERNEL):
            raise
        raise YolortError(
            f"yolort's kernels were built for the architectures {_C.CUDA_ARCHITECTURES} and do not run on {gpu}. "
            f"Install it again with CUDAARCHS={gpu.capability[0]}{gpu.capability[1]} in the environment."
        ) from error
