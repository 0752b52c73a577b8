"""From frames to boxes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np

from yolort.errors import YolortError
from yolort.files import StrPath
from yolort.ops.frames import Frame, as_frame, placement
from yolort.ops.settings import Settings
from yolort.runtime.detections import Detections
from yolort.runtime.engine import Engine, open_engine
from yolort.runtime.hardware import DeviceName, thread_count
from yolort.runtime.options import Options, settle, to_settings
from yolort.runtime.plan import Plan, read_plan

if TYPE_CHECKING:
    from yolort.ops.loss import Loss
    from yolort.ops.loss_config import LossConfig
    from yolort.ops.postprocess import Boxes
    from yolort.video.stream import Stream


def _is_batch(frames: Any) -> bool:
    return isinstance(frames, list | tuple) or getattr(frames, "ndim", 0) == 4


class Detector:
    """Runs a plan. Any thread may call it. It pickles as the plan's path and its options.

    A frame is a path, a PIL image, a `Frame`, or a uint8 array or tensor in host or device memory. Height x width x 3
    is BGR, as from OpenCV, and 3 x height x width is RGB.

    Args:
        plan: a file made by `yolort build`.
        device: "cuda:N" or N, for a GPU plan on another GPU than the first.
        threads: the most threads that compute on the CPU. By default, one for each core that the process may use.
        options: see `Options`. Each can be given again on any call.
    """

    def __init__(
        self, plan: StrPath | Plan, *, device: DeviceName = None, threads: int | None = None, **options: Unpack[Options]
    ) -> None:
        self.threads, self._threads_asked = thread_count(threads), threads
        plan = plan if isinstance(plan, Plan) else read_plan(plan)
        self.path, self.description, self.spec = Path(plan.path).absolute(), plan.description, plan.description.spec
        self.device, self.options = device, settle(options)
        if self.description.backend != "cpu":
            self.options.setdefault("max_det", min(Settings.max_det, self.description.max_det))
        self._settings = self._checked(to_settings(self.options, self.spec))
        self._engine: Engine | None = open_engine(plan, device, self.threads)

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.names

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise YolortError(f"{self.path}: this Detector is closed. Make a new one.")
        return self._engine

    def settings(self, **options: Unpack[Options]) -> Settings:
        """This detector's options with these over them, as the kernels take them."""
        if options.keys() <= {"color"}:
            return self._settings
        own_conf = self.options.get("conf", Settings.conf)
        base = {} if isinstance(own_conf, Mapping) else {"base_conf": own_conf}
        return self._checked(to_settings(self.options | settle(options), self.spec, **base))  # type: ignore[arg-type]

    def _checked(self, settings: Settings) -> Settings:
        if self.description.backend != "cpu" and settings.max_det > self.description.max_det:
            raise YolortError(
                f"{self.path}: max_det is {settings.max_det}, but the plan was built for at most "
                f"{self.description.max_det}. Lower it, or build with --max-det {settings.max_det}."
            )
        return settings

    def _frames(self, frames: Any, options: Options) -> list[Frame]:
        color = options.get("color", self.options.get("color"))
        return [as_frame(frame, color) for frame in (frames if _is_batch(frames) else [frames])]

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]:
        """The one path that every call takes. `stages` gathers the seconds that each stage took."""
        names = self.spec.names
        return [
            Detections(*found, [names[k] for k in found.class_id.tolist()], self.spec)
            for found in self.engine.detect(frames, settings, stages)
        ]

    @overload
    def __call__(self, frames: list[Any] | tuple[Any, ...], **options: Unpack[Options]) -> list[Detections]: ...
    @overload
    def __call__(self, frames: StrPath | Frame, **options: Unpack[Options]) -> Detections: ...
    @overload
    def __call__(self, frames: object, **options: Unpack[Options]) -> Any: ...
    def __call__(self, frames: Any, **options: Unpack[Options]) -> Any:
        """`Detections` for a frame; a list of them for a list of frames of any sizes, or for a 4-dimensional array."""
        found = self.detect(self._frames(frames, options), self.settings(**options))
        return found if _is_batch(frames) else found[0]

    async def acall(self, frames: Any, **options: Unpack[Options]) -> Any:
        """The call, awaitable. It runs in a worker thread, so the event loop goes on."""
        import asyncio

        if self.description.backend != "cpu":
            from yolort.runtime.gpu.queue import on_callers_stream

            return await asyncio.to_thread(on_callers_stream(self.device, functools.partial(self, frames, **options)))
        return await asyncio.to_thread(functools.partial(self, frames, **options))

    def stream(
        self,
        source: Any,
        *,
        live: bool | None = None,
        timeout: float = 10.0,
        reconnect: float = math.inf,
        nvdec: bool = True,
        on_error: Callable[[YolortError], object] | None = None,
        **options: Unpack[Options],
    ) -> "Stream":
        """A result for each frame, while the next ones are decoded and detected. Each source's come in order.

        Args:
            source: a video, an image, a folder, a glob, a URL, a camera's number, an iterable of frames, or a list of
                these. An iterable is read in another thread, and its frames are copied.
            live: whether URLs and iterables drop frames to stay current. By default cameras and URLs with no end do.
                Files never do.
            timeout: the seconds of silence after which a URL counts as lost.
            reconnect: the seconds for which a live source that is lost is tried again.
            nvdec: with a GPU plan, decode on the GPU where FFmpeg can.
            on_error: is given the error of each source that fails. Without it, the error is raised once the other
                sources have ended.
        """
        from yolort.video.read import Reading
        from yolort.video.sources import find_sources
        from yolort.video.stream import Stream

        reading = Reading(live, timeout, reconnect, options.get("color", self.options.get("color")))
        return Stream(self, find_sources(source), self.settings(**options), reading, nvdec=nvdec, on_error=on_error)

    def on_device(self, frames: Any, **options: Unpack[Options]) -> "Boxes":
        """Results that stay on the GPU: padded torch tensors with a count, ready on torch's current stream.

        It does not wait for the GPU. Work queued on that stream afterwards may overwrite the frames.
        """
        from yolort.runtime.gpu.pipeline import GpuEngine

        if not isinstance(engine := self.engine, GpuEngine):
            raise YolortError(f"{self.path}: on_device needs a GPU plan. Call the detector itself for this one.")
        return engine.detect_on_device(self._frames(frames, options), self.settings(**options))

    def loss(self, frame: Any, truths: Any, config: "LossConfig | str" = "yolo", **options: Unpack[Options]) -> "Loss":
        """The training loss of one frame, on the heads that the engine gives at its own precision.

        Args:
            truths: [n, 5]: class id, then left, top, right and bottom in the frame's pixels.
        """
        import torch

        from yolort.ops.loss import region_loss
        from yolort.ops.loss_config import LossConfig

        config = LossConfig.preset(config) if isinstance(config, str) else config
        (picture,) = self._frames(frame, options)
        left, top, *fitted = placement(picture.size, self.spec.size, self.spec.resize)
        boxes = np.asarray(truths, np.float64).reshape(-1, 5)
        corners = (boxes[:, 1:].reshape(-1, 2, 2) * fitted / picture.size + (left, top)) / self.spec.size
        rows = np.column_stack([boxes[:, 0], corners.mean(1), corners[:, 1] - corners[:, 0], np.ones(len(boxes))])
        heads = [torch.from_numpy(head)[None] for head in self.engine.trace([picture], self._settings)[0].heads]
        table = torch.from_numpy(rows).float()[None]
        if self.description.plugins:
            from yolort.runtime.gpu.plugins import plugin_loss

            return plugin_loss(heads, table, self.spec, config, self.device)
        return region_loss(heads, table, self.spec, config, seen=config.prior_images)

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        reopen = functools.partial(type(self), device=self.device, threads=self._threads_asked, **self.options)
        return reopen, (self.path,)

    def __repr__(self) -> str:
        return f"Detector({str(self.path)!r}, {self.description.backend}, {self.description.precision})"
