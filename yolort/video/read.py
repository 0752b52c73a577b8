"""Each kind of source as a run of images."""

import math
import numbers
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.extras import install_command
from yolort.core.frame import Frame, as_frame
from yolort.core.preprocessing import Color
from yolort.core.threads import usable_cores
from yolort.video.part import Part, Selector
from yolort.video.result import TimedFrame
from yolort.video.sources import Source, is_av_frame
from yolort.video.timeline import USUAL_RATE, Timeline


@dataclass
class Reading:
    """How the sources of one stream are read, and what their readers share."""

    live: bool | None = None
    timeout: float = 10.0
    reconnect: float = math.inf
    color: Color | None = None
    gpu: int | None = None  # the one to decode on
    with_sound: bool = False
    frame_rate: float | None = None  # of iterables whose frames have no times
    part: Part | None = None  # None is every frame
    threads: int = field(default_factory=usable_cores)  # for each decoder
    clock: Callable[[], float] = time.monotonic  # by which frames age
    stop: threading.Event = field(default_factory=threading.Event)
    working: set[Source] = field(default_factory=set)  # those that have given a frame and have not ended
    aborts: set[Callable[[], None]] = field(default_factory=set)  # each wakes a reader that waits on a socket

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= 86400:
            raise YolortError(f"timeout is {self.timeout}. Use a number of seconds above 0, up to a day.")
        if not self.reconnect >= 0:
            raise YolortError(f"reconnect is {self.reconnect}. Use a number of seconds from 0 up.")
        rate = self.frame_rate
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < rate < math.inf):
            raise YolortError(f"frame_rate is {rate!r}. Use a number of frames a second above 0.")

    def halt(self) -> None:
        """Make every reader stop soon."""
        self.stop.set()
        for abort in self.aborts.copy():
            abort()


def timed_frames(source: Source, reading: Reading, on_outage: Callable[[], None]) -> Generator[TimedFrame, None, None]:
    """Raises YolortError after the last image of a source that is broken."""
    if source.kind == "missing":
        raise YolortError(source.target)
    if source.kind == "image":
        yield TimedFrame(source, 0, 0.0, as_frame(source.target), reading.clock())
    elif source.kind == "frames":
        yield from _from_iterable(source, reading)
    else:
        _check_av()
        from yolort.video.reconnect import VideoReader

        yield from VideoReader(source, reading).timed_frames(on_outage)


def _from_iterable(source: Source, reading: Reading) -> Iterator[TimedFrame]:
    """A frame's time is its own if it has one, else by the stated rate, and failing both, when it came."""
    source.live, timeline, convert, start = bool(reading.live), Timeline(), None, None
    selector, seconds = reading.part and Selector(reading.part), None
    if reading.part:
        source.rate = reading.part.rate(None)
    for index, item in enumerate(source.target):
        now, stamp = reading.clock(), None
        start = now if start is None else start
        if is_av_frame(item):
            from yolort.video.pixels import Converter

            convert = convert or Converter()
            stamp = item.time if item.time_base else None
            item = convert(item, item.width)
        try:
            pixels = as_frame(item, reading.color)
        except YolortError as error:
            raise YolortError(f"{source.name}, frame {index}: {error}") from error
        if stamp is None and timeline.last is None:
            seconds = index / reading.frame_rate if reading.frame_rate else now - start
        else:
            seconds = timeline.place(stamp, 1 / (reading.frame_rate or USUAL_RATE))
        if not selector:
            yield TimedFrame(source, index, float(seconds), _own_copy(pixels), now)
        elif selector.wants(seconds):
            yield TimedFrame(source, index, float(seconds), _own_copy(pixels), now, index + 1 - selector.picked)
        elif selector.is_over or reading.stop.is_set():
            break
    if selector and seconds is not None and not reading.stop.is_set():
        selector.check_reached(source.name, seconds)


def _own_copy(frame: Frame) -> Frame:
    """The iterable may fill the same buffer again as soon as it is asked for the next frame."""
    if not frame.on_device:
        return replace(frame, arrays=tuple(np.array(array) for array in frame.arrays))
    import torch

    copy = replace(frame, arrays=tuple(array.clone() for array in frame.arrays))
    torch.cuda.current_stream(frame.arrays[0].device).synchronize()  # it may write on another library's stream
    return copy


def _check_av() -> None:
    def refusal(cause: str) -> YolortError:
        return YolortError(f"video needs PyAV{cause}. Run: {install_command('video')}")

    try:
        import av
    except ImportError as error:
        raise refusal(f" ({error})") from error
    # PyAV 19.1.0 aborts the process when an HTTP playlist's last segments are missing, and 19 has no metadata_errors.
    if not (18, 1, 1) <= tuple(map(int, re.findall(r"\d+", av.__version__)[:3])) < (19,):
        raise refusal(f" 18, from 18.1.1, and this is {av.__version__}")
