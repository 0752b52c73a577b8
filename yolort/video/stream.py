"""What `Detector.stream` returns."""

import weakref
from collections.abc import Callable, Sequence
from typing import Self

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.interfaces import FrameDetector
from yolort.core.settings import Settings
from yolort.video.pipeline import Pipeline
from yolort.video.read import Reading
from yolort.video.result import Result
from yolort.video.sources import Source

_ERRORS_SHOWN = 5


class Stream:
    """An iterator of `Result`s. Its threads start with the first, and stop when it ends, is closed or is dropped.

    Args:
        on_error: is given each source's failure. Without it, they are raised together once all sources have ended.
        on_end: is given each source after its last result.
    """

    def __init__(
        self,
        detector: FrameDetector,
        sources: Sequence[Source],
        settings: Settings,
        reading: Reading,
        *,
        nvdec: bool = True,
        on_error: Callable[[YolortError], object] | None = None,
        on_end: Callable[[Source], object] | None = None,
    ) -> None:
        gpu = detector.engine.gpu.number if detector.engine.gpu else None
        reading.gpu = gpu if nvdec else None
        self._pipeline = Pipeline(detector, settings, sources, reading, detector.engine.batch, gpu)
        self._on_error, self._on_end, self._unfinished = on_error, on_end, len(sources)
        self._errors: list[YolortError] = []
        self._count = 0
        # The threads hold the pipeline and not this object, so dropping it stops them.
        self._stop = weakref.finalize(self, self._pipeline.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        try:
            while event := self._pipeline.next():
                if isinstance(event, Result):
                    self._count += 1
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

    def _ended(self, source: Source, error: BaseException | None) -> None:
        self._unfinished -= 1
        if self._on_end:
            self._on_end(source)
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
        return {stage: 1e3 * seconds / max(self._count, 1) for stage, seconds in self._pipeline.seconds.copy().items()}

    def close(self) -> None:
        self._errors = []
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
