"""Each kind of source as a sequence of timed frames."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from dataclasses import replace

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.extras import install_command
from yolort.core.frame import Frame, FrameReader
from yolort.core.photo import read_for
from yolort.core.threads import map_ahead
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import Source, TimedFrame, is_av_frame
from yolort.video.reading.time_range import Selector
from yolort.video.reading.timeline import USUAL_RATE, Timeline


def timed_frames(
    source: Source, options: ReadOptions, on_outage: Callable[[], None]
) -> Generator[TimedFrame, None, None]:
    """Raises YolortError after the last image of a source that is broken."""
    if source.kind == "missing":
        raise YolortError(source.target)
    if source.kind == "image":
        yield TimedFrame(source, 0, 0.0, read_for(options.spec, source.target, bits=options.bits), options.clock())
    elif source.kind == "frames":
        yield from _from_iterable(source, options)
    else:
        _check_av()
        from yolort.video.reading.reconnect import VideoReader

        yield from VideoReader(source, options).timed_frames(on_outage)


def stills_ahead(
    sources: Iterable[Source], options: ReadOptions, threads: int
) -> Iterator[tuple[Source, Generator[TimedFrame, None, None]]]:
    """`timed_frames` of each image, in order, while the next ones are decoded on other threads."""

    def replay(outcome: list[TimedFrame] | Exception) -> Generator[TimedFrame, None, None]:
        if isinstance(outcome, Exception):
            raise outcome
        yield from outcome

    def decode(source: Source) -> tuple[Source, Generator[TimedFrame, None, None]]:
        try:
            return source, replay(list(timed_frames(source, options, lambda: None)))
        except Exception as error:
            return source, replay(error)

    return map_ahead(decode, sources, threads)


def _from_iterable(source: Source, options: ReadOptions) -> Iterator[TimedFrame]:
    """A frame's time is its own if it has one, else by the frame rate. Only an iterator's are timed as they come."""
    source.live = bool(options.live)
    timeline = Timeline()
    read_frame = FrameReader(options.color, options.bits)
    selector = Selector(options.time_range)
    rate = options.frame_rate or (USUAL_RATE if isinstance(source.target, Sized) else None)
    convert = start = None
    seconds = 0.0
    source.rate = options.time_range.rate(None)
    for index, item in enumerate(source.target):
        now = options.clock()
        stamp = None
        start = now if start is None else start
        if is_av_frame(item):
            from yolort.video.reading.pixels import Converter

            convert = convert or Converter(options.threads)
            stamp = item.time if item.time_base else None
            item = convert(item, item.width)
        try:
            pixels = read_frame(item)
        except YolortError as error:
            raise YolortError(f"{source.name}, frame {index}: {error}") from error
        if stamp is None and timeline.last is None:
            seconds = index / rate if rate else now - start
        else:
            seconds = timeline.place(stamp, 1 / (rate or USUAL_RATE))
        if selector.wants(seconds):
            yield TimedFrame(source, index, float(seconds), _own_copy(pixels), now, selector.skipped)
        elif selector.is_over or options.stop.is_set():
            break
    if not options.stop.is_set():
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
