"""From frames to boxes on a GPU: one upload of the controls, one graph, one copy back."""

import contextlib
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from yolort import _C
from yolort.backends.cuda_graph.buffers import Staging, controls_for, results_for
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.common.errors import YolortError
from yolort.core.cuda_threads import capture_lock
from yolort.core.detections import Detections
from yolort.core.driver import Gpu
from yolort.core.frame import Frame
from yolort.core.heads import HeadTensors, map_heads
from yolort.core.interfaces import Stopwatch, Trace
from yolort.core.masks import CroppedMasks
from yolort.core.photo import full_size, map_to_full_size
from yolort.core.plan import Plan, PlanInfo
from yolort.core.postprocess import Boxes, MaskSource, Postprocess, Thresholds, decoded_boxes
from yolort.core.settings import Settings
from yolort.ops.device import KernelDevice

LANES = 2  # one stages and uploads its frames while the other computes
_NO_KERNEL = "CUDA: no kernel image", "CUDA: the provided PTX"  # from csrc/cuda/launch.cuh


class BoundStep(NamedTuple):
    """A network, bound to the buffers of one batch size."""

    run: Callable[[], Sequence[HeadTensors[Tensor]]]  # queues the work and returns the heads
    can_capture: Callable[[], bool] = lambda: True  # asked after a first run


class DeviceNetwork(Protocol):
    executor: str
    interleaved: bool  # whether it wants its input channels-last, padded to 8 channels

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> BoundStep:
        """`tensors` has "images", the controls and the results."""

    def warmed(self) -> None:
        """Every step has run once."""


class _Slot:
    """The buffers and the graph of one batch size. It is in no reference cycle, so it is freed with its engine."""

    def __init__(self, stream: CudaStream, network: DeviceNetwork, info: PlanInfo, batch: int) -> None:
        spec, device = info.spec, stream.device
        self.batch, self._stream, self._info = batch, stream, info
        self._preprocessing = spec.preprocessing.fields(spec.resize)
        self.controls, self.results = controls_for(stream, info, batch), results_for(stream, info, batch)
        shape = batch, _C.INTERLEAVED_CHANNELS if network.interleaved else 3, spec.size[1], spec.size[0]
        dtype = torch.float16 if info.is_half else torch.float32
        self.images = device.empty(shape, dtype, channels_last=network.interleaved)
        self._step = network.bind(stream, {"images": self.images, **self.controls.device, **self.results.device})
        if not info.plugins:
            self._postprocessing = Postprocess(spec, info.head_shapes, batch, device)
        self._filled_for: tuple[Settings, int] | None = None  # and the number of frames
        self.controls.upload()  # all zeros: black frames, and a max_det of 0
        self._graph = self.captured(self._run)

    @property
    def stages(self) -> dict[str, Callable[[], None]]:
        stages = {"preprocess": self._preprocess, "network": self._network}
        return stages if self._info.plugins else stages | {"postprocess": self._postprocess}

    def captured(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """`work` runs once first: no capture allows what a first run does, and cuDNN has one in each thread."""
        work()
        self._stream.wait()
        return self._stream.capture(work) if self._step.can_capture() else None

    def launch(self) -> None:
        (self._graph or self._run)()

    def _preprocess(self) -> None:
        with self._stream.device.kernels() as kernels:
            kernels.preprocess(self.controls.device["table"], self.images)

    def _network(self) -> None:
        self.heads = self._step.run()

    def _postprocess(self) -> None:
        controls = self.controls.device
        thresholds = Thresholds(controls["settings"], controls["class_conf"])
        with self._stream.device.kernels() as kernels:
            self._postprocessing.run(
                kernels, self.heads, thresholds, controls["geometry"], Boxes.of(self.results.device)
            )

    def _run(self) -> None:
        for stage in self.stages.values():
            stage()

    def fill(self, frames: Sequence[Frame], settings: Settings) -> None:
        host, spec, count = self.controls.host, self._info.spec, len(frames)
        described = [frame.native for frame in frames], *spec.size, self._preprocessing
        _C.Cuda(self._stream.handle).describe(*described, host["table"][:count], host["geometry"][:count])
        map_to_full_size(frames, host["geometry"])
        self._frame_sizes = list(map(full_size, frames))
        if self._filled_for != (settings, count):
            self._filled_for = None
            host["settings"][:count], host["class_conf"][:count] = settings.packed(spec)
            host["table"][count:] = host["settings"][count:] = 0
            host["settings"][count:, 0] = 1  # a conf that nothing passes
            self._filled_for = settings, count
        self.controls.upload()

    def found(self) -> list[Detections]:
        """Masks are made only now, outside the graph, since their size follows from the boxes."""
        on_host = Boxes.of(self.results.host)
        return [
            on_host.detections(image, self._info.spec, size, self._masks(image, on_host))
            for image, size in enumerate(self._frame_sizes)
        ]

    def _masks(self, image: int, on_host: Boxes) -> CroppedMasks | None:
        if not self._info.spec.has_masks:
            return None
        boxes = Boxes.of(self.results.device)
        boxes.mask_source = MaskSource(self.heads[-1], self.controls.device["geometry"], self._info.spec.size)
        with self._stream.active(), self._stream.device.kernels() as kernels:
            return boxes.cropped_masks(
                kernels, self._stream.device, image, on_host.xyxy[image, : on_host.counts[image]]
            )

    def decoded(self, image: int) -> np.ndarray | None:
        if self._info.plugins:
            return None
        return decoded_boxes(
            *(part[image].cpu().numpy() for part in (self._postprocessing.best, self._postprocessing.records))
        )


class _Lane:
    """A stream with its staging memory and its slots. It serves one call at a time."""

    def __init__(self, stream: CudaStream, network: DeviceNetwork, info: PlanInfo) -> None:
        sizes = {min(2**power, info.batch) for power in range(info.batch.bit_length() + 1)}
        self.stream = stream
        self.lock = threading.Lock()  # Ctrl-C cannot lose a lock that `with` takes, as it could an item from a queue
        with stream.active():
            self._staging = Staging(stream, info.spec)
            # The largest first, so that the smaller graphs fit into its memory.
            self._slots = [_Slot(stream, network, info, size) for size in sorted(sizes, reverse=True)]
        self._held: object = None
        weakref.finalize(self, stream.wait).atexit = False  # an engine that is dropped may still be running

    def start(self, frames: Sequence[Frame], settings: Settings, to_host: bool = True) -> _Slot:
        """Queue a batch. Its frames are held until the next batch, since the GPU may still be reading them.

        Args:
            to_host: also queue the copy of the results to the host. The caller must then `finish`.
        """
        self.stream.wait()  # the pinned buffers may still feed a batch that nobody waited for
        for device in {frame.arrays[0].device for frame in frames if frame.on_device}:
            self.stream.follow_caller(device)
        slot = next(slot for slot in reversed(self._slots) if slot.batch >= len(frames))
        with self.stream.active():
            self._held = frames, (moved := self._staging.upload(frames, borrow=to_host))
            slot.fill(moved, settings)
            slot.launch()
            if to_host:
                slot.results.download()
        return slot

    def finish(self) -> None:
        self.stream.wait()
        self._held = None


class GpuEngine:
    stride = 0

    def __init__(self, info: PlanInfo, network: DeviceNetwork, streams: Sequence[CudaStream], gpu: Gpu) -> None:
        self.gpu: Gpu | None = gpu
        self.executor, self.max_det = network.executor, info.max_det
        self.lanes, self.precision, self.batch = len(streams), info.precision, info.batch
        self._streams = streams
        self._spec = info.spec
        self._lanes = [_Lane(stream, network, info) for stream in streams]
        self._turns = itertools.cycle(self._lanes)
        network.warmed()

    def _free_lane(self) -> _Lane | None:
        return next((lane for lane in self._lanes if not lane.lock.locked()), None)

    def _lane(self) -> _Lane:
        return self._free_lane() or next(self._turns)

    def _batches(self, frames: Sequence[Frame]) -> list[Sequence[Frame]]:
        return [frames[start : start + self.batch] for start in range(0, len(frames), self.batch)]

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]:
        """Each batch starts on a free lane, if there is one, before the batch ahead of it is waited for."""
        found: list[Detections] = []
        running: deque[tuple[_Lane, _Slot]] = deque()
        watch = Stopwatch(stages)

        def finish_oldest() -> _Lane:
            lane, slot = running.popleft()
            lane.finish()
            found.extend(slot.found())
            watch.lap("device")
            return lane

        with (first := self._lane()).lock:
            # Only a lane that is free while the first is held, so no two callers can wait for each other.
            second = self._free_lane() if len(frames) > self.batch else None
            with second.lock if second else contextlib.nullcontext():
                unused = [second, first] if second else [first]
                for batch in self._batches(frames):
                    lane = unused.pop() if unused else finish_oldest()
                    running.append((lane, lane.start(batch, settings)))
                    watch.lap("upload")
                while running:
                    finish_oldest()
        return found

    def detect_with_each(self, frame: Frame, variants: Sequence[Settings]) -> list[Detections]:
        return [self.detect([frame], settings)[0] for settings in variants]

    def detect_on_device(self, frames: Sequence[Frame], settings: Settings) -> Boxes:
        if not frames:
            raise YolortError("on_device got no frames. Pass at least one.")
        parts = []
        for batch in self._batches(frames):
            with (lane := self._lane()).lock:
                slot = lane.start(batch, settings, to_host=False)
                # The copies are made on the caller's stream, whose memory they are; the lane then waits for them.
                lane.stream.lead_caller()
                rows = slice(len(batch)), slice(settings.max_det)  # counts has one column, which this keeps
                parts.append({name: tensor[rows].clone() for name, tensor in slot.results.device.items()})
                if self._spec.has_masks:
                    whole: dict[str, Any] = {"prototypes": slot.heads[-1], "geometry": slot.controls.device["geometry"]}
                    parts[-1] |= {name: tensor[: len(batch)].clone() for name, tensor in whole.items()}
                lane.stream.follow_caller(lane.stream.device.torch_device)
        tensors = {name: torch.cat([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]
        boxes = Boxes.of(tensors)
        if self._spec.has_masks:
            boxes.mask_source = MaskSource(tensors["prototypes"], tensors["geometry"], self._spec.size)
        return boxes

    def trace(self, frames: Sequence[Frame], settings: Settings) -> list[Trace]:
        traces = []
        for batch in self._batches(frames):
            with (lane := self._lane()).lock:
                slot = lane.start(batch, settings)
                lane.finish()
                images = _on_host(slot.images[:, :3])
                heads = self._spec.joined(map_heads(_on_host, slot.heads))
                for image, found in enumerate(slot.found()):
                    traces.append(Trace(images[image], [head[image] for head in heads], found, slot.decoded(image)))
        return traces

    def time_kernels(self, frame: Frame, settings: Settings) -> dict[str, float]:
        """Milliseconds on the device for each stage of one frame, each replayed as a graph of its own."""
        with (lane := self._lane()).lock:
            slot = lane.start([frame], settings)
            heads, times = slot.heads, {}
            with capture_lock, lane.stream.active():
                for name, stage in slot.stages.items():
                    times[f"device: {name}"] = lane.stream.milliseconds(slot.captured(stage) or stage)
                    slot.heads = heads  # those of the whole graph, which a capture of the network has replaced
                    slot.launch()
            lane.finish()
        return times

    def close(self) -> None:
        for stream in self._streams:
            stream.wait()


def _on_host(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float32, copy=True).numpy()


def open_gpu_engine(plan: Plan, gpu: Gpu, load: Callable[[Plan, KernelDevice], DeviceNetwork]) -> GpuEngine:
    try:
        streams = [CudaStream(gpu.number) for _ in range(LANES)]
        with capture_lock, streams[0].active():
            network = load(plan, streams[0].device)
            streams[0].wait()
            return GpuEngine(plan.info, network, streams, gpu)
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
