"""What `Detector.stream` returns."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.interfaces import FrameDetector
from yolort.core.settings import Settings
from yolort.video.pipeline import tracking
from yolort.video.pipeline.scheduler import Scheduler
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import Source
from yolort.video.result import Result
from yolort.video.writing.outputs import Output

_ERRORS_SHOWN = 5


class _Writing:
    """A stream's outputs. Any thread may close them, and they take nothing after that."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._open, self._lock = list(outputs), threading.RLock()

    def add(self, result: Result) -> None:
        with self._lock:
            for output in self._open:
                output.add(result)

    def finish(self, source: Source) -> None:
        with self._lock:
            for output in self._open:
                output.finish(source)

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as stack:
            while self._open:
                stack.callback(self._open.pop().close)


def _stop(scheduler: Scheduler, writing: _Writing) -> None:
    try:
        scheduler.close()
    finally:
        writing.close()


class Stream:
    """An iterator of `Result`s. Its threads start with the first, and stop when it ends, is closed or is dropped.

    Args:
        track: a tracker whose settings give each detection a `tracker_id`.
        outputs: each is given every result before the caller is, and is closed with the stream.
        on_error: is given each source's failure. Without it, they are raised together once all sources have ended.

    Attributes:
        on_end: is given each source after its last result.
    """

    def __init__(
        self,
        detector: FrameDetector,
        sources: Sequence[Source],
        settings: Settings,
        options: ReadOptions,
        *,
        nvdec: bool = True,
        track: tracking.Tracker | None = None,
        outputs: Sequence[Output] = (),
        on_error: Callable[[YolortError], object] | None = None,
    ) -> None:
        gpu = detector.engine.gpu.number if detector.engine.gpu else None
        options.gpu = gpu if nvdec else None
        self._settings, self._track = settings, track
        self._trackers: dict[Source, tracking.Tracker] = {}
        if track:
            settings = tracking.with_weak_boxes(settings)
        self._scheduler = Scheduler(detector, settings, sources, options, detector.engine.batch, gpu)
        self.outputs, self._writing = outputs, _Writing(outputs)
        self.on_end: Callable[[Source], object] | None = None
        self._on_error, self._unfinished = on_error, len(sources)
        self._errors: list[YolortError] = []
        self._count = 0
        # The threads hold the scheduler and not this object, so dropping it stops them.
        self._stop = weakref.finalize(self, _stop, self._scheduler, self._writing)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        try:
            while event := self._scheduler.next():
                if isinstance(event, Result):
                    self._count += 1
                    if self._track:
                        event = self._tracked(event, self._track)
                    if self.outputs:
                        self._write(event)
                    return event
                self._ended(*event)
        except BaseException:
            self.close()
            raise
        errors = self._errors
        self.close()
        if len(errors) > 1:
            more = ["..."] if len(errors) > _ERRORS_SHOWN else []
            raise YolortError("\n".join([f"{len(errors)} sources failed:", *map(str, errors[:_ERRORS_SHOWN]), *more]))
        raise errors[0] if errors else StopIteration

    def _tracked(self, result: Result, like: tracking.Tracker) -> Result:
        start = time.perf_counter()
        if result.origin not in self._trackers:
            self._trackers[result.origin] = tracking.SourceTracker(like, self._settings)
        found = self._trackers[result.origin].update(result.detections, result.time)
        self._scheduler.seconds["track"] += time.perf_counter() - start
        return replace(result, detections=found)

    def _write(self, result: Result) -> None:
        start = time.perf_counter()
        self._writing.add(result)
        self._scheduler.seconds["output"] += time.perf_counter() - start

    def _ended(self, source: Source, error: BaseException | None) -> None:
        self._unfinished -= 1
        self._trackers.pop(source, None)
        if self.on_end:
            self.on_end(source)
        self._writing.finish(source)
        if error is None:
            return
        if not isinstance(error, YolortError):
            raise error
        if self._on_error:
            self._on_error(error)
            return
        self._errors.append(error.with_traceback(None))
        if self._unfinished:  # the others may never end
            log.warning("%s", error)

    @property
    def stages_ms(self) -> dict[str, float]:
        """The mean milliseconds that a frame has spent in each stage. Stages overlap."""
        return {stage: 1e3 * seconds / max(self._count, 1) for stage, seconds in self._scheduler.seconds.copy().items()}

    def close(self) -> None:
        self._errors = []
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
