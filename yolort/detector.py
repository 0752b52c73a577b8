"""From frames to boxes."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from yolort.backends.table import open_engine
from yolort.common.errors import YolortError
from yolort.common.extras import explaining_missing_packages
from yolort.common.files import StrPath
from yolort.common.urls import redact, scheme_of
from yolort.compiler.cache import plan_for
from yolort.core.cuda_threads import callers_cuda
from yolort.core.detections import Detections
from yolort.core.devices import DeviceName
from yolort.core.frame import ENCODED_TYPES, Frame, FrameLike, is_encoded
from yolort.core.interfaces import Engine, FrameDetector
from yolort.core.options import Options, settle, to_settings
from yolort.core.photo import read_for
from yolort.core.plan import Plan, is_unverified, read_plan
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.core.threads import map_ahead, thread_count
from yolort.core.windowed import WindowedDetector

if TYPE_CHECKING:
    from yolort.core.postprocess import Boxes
    from yolort.data.formats.writers import LabelFormat
    from yolort.ops.loss_config import AlignedLossConfig, LossConfig
    from yolort.ops.losses import Loss
    from yolort.video.pipeline.stream import Stream
    from yolort.video.pipeline.tracking import Tracker


_MOST_DECODERS = 8  # each holds a whole image
_DECODED_BYTES = 128 * 2**20  # of a call's files, before they are run and let go
_reopening = threading.Lock()


def _is_batch(frames: Any) -> bool:
    return isinstance(frames, list | tuple) or getattr(frames, "ndim", 0) == 4


def _check_switches(**switches: object) -> None:
    for name, value in switches.items():
        if value not in (True, False, None):
            raise YolortError(f"{name} is {value!r}. Use True or False.")


def _read(spec: Spec | None, options: Options, item: Any) -> Frame:
    try:
        return read_for(spec, item, options.get("color"), options.get("bits"))
    except YolortError:
        from yolort.video.reading.sources import is_video

        if isinstance(item, str | os.PathLike) and is_video(os.fspath(item)):
            name = redact(os.fspath(item)) if scheme_of(os.fspath(item)) else item
            raise YolortError(
                f"{name}: is a video or a URL. Read it with `detector.stream`, which gives a result a frame."
            ) from None
        raise


def _cut(found: Detections, asked: Settings, settings: Settings) -> Detections:
    return replace(found[: settings.max_det], truncated=True) if len(found) == asked.max_det else found


class Detector:
    """Runs a plan. Any thread may call it. It pickles as the plan's path and its options.

    A frame is a path, an image file's bytes, a PIL image, a `Frame`, a uint8 array or tensor in host or device memory,
    or a uint16 array. Height x width x 3 is BGR, as from OpenCV, and 3 x height x width is RGB.

    Args:
        plan: a file made by `yolort build`; or a model's file or name, whose plan is built once and cached.
        device: "cuda:N" or N, for a GPU plan on another GPU than the first.
        threads: the most threads that compute on the CPU. By default, one for each core that the process may use.
        options: see `Options`. Each can be given again on any call.
    """

    def __init__(
        self, plan: StrPath | Plan, *, device: DeviceName = None, threads: int | None = None, **options: Unpack[Options]
    ) -> None:
        self.threads, self._threads_asked = thread_count(threads), threads
        options = settle(options)  # a mistake shows before a model is built
        file = plan if isinstance(plan, Plan) else plan_for(plan, device)
        self._source = file if isinstance(file, Plan) else file.absolute()
        plan = file if isinstance(file, Plan) else read_plan(file)
        self.path, self.info, self.spec = Path(plan.path).absolute(), plan.info, plan.info.spec
        self.device, self.options = device, options
        settings = to_settings(self.options, self.spec)  # a mistake shows before the engine is loaded
        self._engines = {os.getpid(): open_engine(plan, device, self.threads)}  # by process
        self._closed = False
        if isinstance(self._source, Path) and is_unverified(self._source):
            from yolort.verification.verify import verify_on_opening

            try:
                verify_on_opening(plan, self.engine)
            except BaseException:
                self.close()
                raise
        if "max_det" not in self.options and self.engine.max_det < settings.max_det:
            self.options["max_det"] = self.engine.max_det
        self._settings = self._checked(to_settings(self.options, self.spec))

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.names

    @property
    def engine(self) -> Engine:
        """A forked process opens its own. The parent's stays referenced there, since freeing it needs lost threads."""
        if not (engine := self._engines.get(os.getpid())):
            with _reopening:
                engine = self._engines.get(os.getpid()) or self._reopen()
        return engine

    def _reopen(self) -> Engine:
        if self._closed:
            raise YolortError(f"{self.path}: this Detector is closed. Make a new one.")
        plan = self._source if isinstance(self._source, Plan) else read_plan(self._source)
        if plan.info != self.info:
            raise YolortError(f"{self.path}: has changed since this Detector was made. Make a new one in the worker.")
        return self._engines.setdefault(os.getpid(), open_engine(plan, self.device, self.threads))

    def settings(self, **options: Unpack[Options]) -> Settings:
        """This detector's options with these over them, as the kernels take them."""
        if options.keys() <= {"color", "bits", "tile", "roi"}:
            return self._settings
        own_conf = self.options.get("conf")
        base_conf = None if isinstance(own_conf, Mapping) else own_conf
        return self._checked(to_settings(self.options | settle(options), self.spec, base_conf))

    def _checked(self, settings: Settings) -> Settings:
        if settings.max_det > self.engine.max_det:
            raise YolortError(
                f"{self.path}: max_det is {settings.max_det}, but the plan was built for at most "
                f"{self.engine.max_det}. Lower it, or build with --max-det {settings.max_det}."
            )
        return settings

    def _windowed(self, options: Options) -> FrameDetector:
        """This detector itself, unless the options ask for tiles or a region."""
        chosen = self.options | settle(options)
        tile = chosen.get("tile", False)
        return WindowedDetector(self, tile, chosen.get("roi")) if tile or chosen.get("roi") else self

    def _groups(self, frames: Any, options: Options, reduce: bool) -> Iterator[list[Frame]]:
        """A call's frames, in groups small enough that a long list of files is never all in memory.

        With `reduce`, a large photo is decoded only at the size that the network sees.
        """
        group: list[Frame] = []
        decoded = 0
        read = functools.partial(_read, self.spec if reduce else None, self.options | options)
        items = frames if _is_batch(frames) else [frames]
        are_files = len(items) > 1 and all(isinstance(item, ENCODED_TYPES) for item in items)
        read_frames = map_ahead(read, items, min(self.threads, _MOST_DECODERS)) if are_files else map(read, items)
        for item, frame in zip(items, read_frames, strict=True):
            group.append(frame)
            decoded += frame.arrays[0].size if is_encoded(item) else 0
            if decoded >= _DECODED_BYTES and len(group) % self.engine.batch == 0:
                yield group
                group = []
                decoded = 0
        yield group

    def _frames(self, frames: Any, options: Options) -> list[Frame]:
        return [frame for group in self._groups(frames, options, reduce=False) for frame in group]

    def detect(
        self, frames: Sequence[Frame], settings: Settings, stages: dict[str, float] | None = None
    ) -> list[Detections]:
        """The one path that every call takes. `stages` gathers the seconds that each stage took."""
        asked = self._asked(settings)
        return [_cut(found, asked, settings) for found in self.engine.detect(frames, asked, stages)]

    def _asked(self, settings: Settings) -> Settings:
        """At the engine's own ceiling there is no room for one more, so a full result counts as cut."""
        return settings.with_one_more if settings.max_det < self.engine.max_det else settings

    def detect_with_each(self, frame: Frame, variants: Sequence[Settings], tile: bool) -> list[Detections]:
        """One frame's result with each of these settings. Where it can, the network runs only once."""
        if (detector := self._windowed({"tile": tile})) is not self:
            return [detector.detect([frame], settings)[0] for settings in variants]
        asked = list(map(self._asked, variants))
        return list(map(_cut, self.engine.detect_with_each(frame, asked), asked, variants))

    @overload
    def __call__(self, frames: list[Any] | tuple[Any, ...], **options: Unpack[Options]) -> list[Detections]: ...
    @overload
    def __call__(self, frames: FrameLike, **options: Unpack[Options]) -> Detections: ...
    def __call__(self, frames: Any, **options: Unpack[Options]) -> Any:
        """`Detections` for a frame; a list of them for a list of frames of any sizes, or for a 4-dimensional array."""
        settings, found = self.settings(**options), []
        detector = self._windowed(options)
        for group in self._groups(frames, options, reduce=detector is self):
            found += detector.detect(group, settings)
            group.clear()
        return found if _is_batch(frames) else found[0]

    @overload
    async def acall(self, frames: list[Any] | tuple[Any, ...], **options: Unpack[Options]) -> list[Detections]: ...
    @overload
    async def acall(self, frames: FrameLike, **options: Unpack[Options]) -> Detections: ...
    async def acall(self, frames: Any, **options: Unpack[Options]) -> Any:
        """The call, awaitable. It runs in a worker thread, so the event loop goes on."""
        import asyncio

        gpu = self.engine.gpu
        adopt = callers_cuda(gpu.number if gpu else None)

        def call() -> Any:
            with adopt():
                return self(frames, **options)

        return await asyncio.to_thread(call)

    def stream(
        self,
        source: Any,
        *,
        track: "bool | Tracker" = False,
        fps: float | None = None,
        start: float | None = None,
        end: float | None = None,
        save: StrPath | None = None,
        hide_labels: bool = False,
        show: bool = False,
        crops: StrPath | None = None,
        labels: StrPath | None = None,
        label_format: "LabelFormat" = "yolo",
        csv: StrPath | None = None,
        json: StrPath | None = None,
        live: bool | None = None,
        timeout: float = 10.0,
        reconnect: float = math.inf,
        frame_rate: float | None = None,
        nvdec: bool = True,
        on_error: Callable[[YolortError], object] | None = None,
        **options: Unpack[Options],
    ) -> "Stream":
        """A result for each frame, while the next ones are decoded and detected. Each source's come in order.

        Args:
            source: a video, an image, a folder, a glob, a URL, a camera's number, an iterable of frames, or a list of
                these, or a mapping from names of your own to these. An iterable is read in another thread, and its
                frames are copied.
            track: give each detection a `tracker_id` that follows its object: True, or a `Tracker` with your settings.
                Each source has its own ids.
            fps: take at most this many frames of each second.
            start: leave out the frames before this many seconds. A result keeps the source's own index and time.
            end: stop at this many seconds.
            save: a folder for images and videos with their boxes drawn.
            hide_labels: draw those boxes with no text.
            show: draw the results in a window. Q, Escape or closing it ends the stream.
            crops: a folder for an image of each detection, in a folder for each class.
            labels: a folder for a dataset of the frames and their boxes. No label in it is replaced.
            label_format: that dataset's: "yolo", "coco" or "voc".
            csv: a file for a row a detection; "-" is standard output.
            json: a file for a line a frame; "-" is standard output.
            live: whether URLs and iterables drop frames to stay current. By default cameras, camera protocols,
                multipart HTTP and HLS with no end do. Files never do.
            timeout: the seconds of silence after which a URL counts as lost.
            reconnect: the seconds for which a live source that is lost is tried again.
            frame_rate: the frames a second of an iterable whose frames have no times.
            nvdec: with a GPU plan, decode on the GPU where FFmpeg can.
            on_error: is given the error of each source that fails. Without it, the error is raised once the other
                sources have ended.
        """
        from yolort.video.pipeline.stream import Stream
        from yolort.video.pipeline.tracking import Tracker
        from yolort.video.reading.options import ReadOptions
        from yolort.video.reading.time_range import TimeRange
        from yolort.video.writing.outputs import Outputs

        if not isinstance(track, Tracker) and track not in (True, False, None):
            raise YolortError(f"track is {track!r}. Give True, or a yolort.Tracker with your settings.")
        tracker = track if isinstance(track, Tracker) else Tracker() if track else None
        _check_switches(hide_labels=hide_labels, show=show, live=live, nvdec=nvdec)
        if on_error is not None and not callable(on_error):
            raise YolortError(f"on_error is {on_error!r}. Give it a function that takes an error, such as print.")
        settings = self.settings(**options)
        chosen = self.options | options
        time_range = TimeRange(fps, start or 0.0, end)
        read_options = ReadOptions(live, timeout, reconnect, frame_rate, time_range, with_sound=bool(save))
        read_options.color = chosen.get("color")
        read_options.bits = chosen.get("bits")
        detector = self._windowed(options)
        read_options.spec = self.spec if detector is self else None
        paths = Outputs(save, labels, csv, json, crops)
        sources = paths.sources(source)
        outputs = paths.open(
            self, time_range, label_format=label_format, hide_labels=hide_labels, tracked=bool(track), show=show
        )
        return Stream(
            detector, sources, settings, read_options, nvdec=nvdec, track=tracker, outputs=outputs, on_error=on_error
        )

    @staticmethod
    def list_sources(source: StrPath | Sequence[StrPath]) -> list[str]:
        """The paths of the images and videos that `stream` would read, for sharing them out among workers."""
        from yolort.video.reading.sources import find_sources

        sources = find_sources(source)
        for one in sources:
            if one.kind == "missing":
                raise YolortError(one.target)
            if one.kind not in ("image", "file"):
                raise YolortError(f"{one.name}: is not a file, a folder or a glob. Pass it to `stream` itself.")
        return [str(one.target) for one in sources]

    def on_device(self, frames: Any, **options: Unpack[Options]) -> "Boxes":
        """Results that stay on the GPU: padded torch tensors with a count, ready on torch's current stream.

        It does not wait for the GPU. Work queued on that stream afterwards may overwrite the frames.
        """
        engine: Any = self.engine
        if not engine.gpu:
            raise YolortError(f"{self.path}: on_device needs a GPU plan. Call the detector itself for this one.")
        if self._windowed(options) is not self:
            raise YolortError(
                "on_device cannot tile, or take an roi, since both end on the host. Call the detector itself."
            )
        return engine.detect_on_device(self._frames(frames, options), self.settings(**options))

    def loss(
        self,
        frame: Any,
        truths: Any,
        config: "LossConfig | AlignedLossConfig | str | None" = None,
        **options: Unpack[Options],
    ) -> "Loss":
        """The training loss of one frame, on the heads that the engine gives at its own precision.

        Args:
            truths: [n, 5]: class id, then left, top, right and bottom in the frame's pixels.
            config: by default the preset "yolo" for Darknet's heads, and the task-aligned loss for the others.
        """
        with explaining_missing_packages("Detector.loss"):
            from yolort.ops.losses import frame_loss

        frames = self._frames(frame, options)
        (trace,) = self.engine.trace(frames, replace(self._settings, rect=False))
        return frame_loss(trace.heads, frames[0].size, truths, self.spec, config)

    def close(self) -> None:
        self._closed = True
        if engine := self._engines.pop(os.getpid(), None):
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        reopen = functools.partial(type(self), device=self.device, threads=self._threads_asked, **self.options)
        return reopen, (self.path,)

    def __repr__(self) -> str:
        return f"Detector({str(self.path)!r}, {self.info.backend}, {self.info.precision})"
