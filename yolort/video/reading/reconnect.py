"""A video's frames, across as many connections as it takes. A finite source gives each frame once."""

import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import av

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.urls import LIVE_SCHEMES, redact, scheme_of
from yolort.video.reading.connect import Connector, Replay
from yolort.video.reading.decode import Video, cause_of
from yolort.video.reading.download import CHECK_LOGIN, ReadError
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import Source, TimedFrame
from yolort.video.reading.time_range import Selector
from yolort.video.reading.timeline import Timeline

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 5.0  # seconds between attempts to connect; it doubles
_CATCH_UP_SPEED = 1.25
_BACKLOG_SECONDS = 0.1  # FFmpeg holds frames back while it probes a camera, and then gives them at once, already old
_CLOSED = ReadError("the stream ended", passing=True)


def _explained(error: av.FFmpegError) -> ReadError:
    refused = isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError)
    passing = isinstance(error, OSError | av.error.ExitError | av.error.HTTPServerError)
    return ReadError(cause_of(error), passing=passing, remedy=CHECK_LOGIN if refused else None)


class VideoReader:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options, self._timeline = source, options, Timeline()
        self._connector = Connector(source, options)
        self._count, self._last_frame_at = 0, time.monotonic()
        self._selector = Selector(options.time_range)
        if source.kind == "url" and options.live is not None:
            source.live = options.live

    def timed_frames(self, on_outage: Callable[[], None]) -> Iterator[TimedFrame]:
        with self._connector.session:
            yield from self._across_connections(on_outage)
        if not self._options.stop.is_set():
            self._selector.check_reached(self._source.name, self._timeline.last or 0.0)

    def _across_connections(self, on_outage: Callable[[], None]) -> Iterator[TimedFrame]:
        source = self._source
        options = self._options
        wait = _FIRST_WAIT
        lost_at = time.monotonic()
        lost_by = _CLOSED  # how the last connection that gave frames ended
        while not options.stop.is_set():
            count = self._count
            try:
                outage = yield from self._attempt()
            except Replay:
                if lost_by is _CLOSED:
                    return
                raise self._failure(lost_by) from None
            if outage is None or options.stop.is_set():
                return
            if self._count > count:
                wait, lost_at, lost_by = _FIRST_WAIT, time.monotonic(), outage
                if source.live and outage is not _CLOSED:
                    on_outage()
            if self._is_hopeless(outage) or self._gives_up(time.monotonic() - lost_at):
                raise self._failure(outage)
            if wait == _FIRST_WAIT:
                log.warning("%s: %s; trying to connect again", source.name, outage.cause)
            options.stop.wait(wait)
            wait = min(2 * wait, _LONGEST_WAIT)

    def _attempt(self) -> Generator[TimedFrame, None, ReadError | None]:
        """One connection's images. Returns None if the source has no more."""
        source, connector = self._source, self._connector
        try:
            # If the program has turned FFmpeg's log on, its lines would show the URL.
            with av.logging.Capture() as lines, connector.connect() as opened:
                if not isinstance(opened, Video):
                    source.kind, source.live, source.length, source.relative = "image", False, 1, Path()
                    yield TimedFrame(source, 0, 0.0, opened, self._options.clock())
                    return None
                yield from self._frames_of(opened, lines.clear)
                if self._options.stop.is_set():
                    return None
                if self._selector.is_over:
                    self._check_read(opened, whole=False)
                    return None
                if not connector.failure and connector.has_ended(opened):
                    self._check_read(opened, whole=True)
                    return None
                outage = _CLOSED
        except (av.FFmpegError, ReadError) as error:
            if connector.playlist_ended and self._count and not connector.has_end:  # and no segment is new
                return None
            outage = error if isinstance(error, ReadError) else _explained(error)
            if connector.gaps and not self._count:
                outage = ReadError(connector.gaps[0][1])
        except YolortError:
            if not connector.failure and not (source.live and self._count and not connector.has_end):
                raise
            outage = ReadError("it sends no video", passing=True)
        return connector.failure or outage

    def _is_hopeless(self, outage: ReadError) -> bool:
        source = self._source
        if self._count:
            return not source.live or self._connector.has_end
        if source.live:
            return bool(outage.remedy) or (source.kind == "camera" and len(self._options.working) == 0)
        return source.kind == "file" or not outage.passing

    def _gives_up(self, waited: float) -> bool:
        """A source that has never answered is more likely mistyped than down: it is tried only while others work."""
        options = self._options
        return waited >= options.reconnect or (not self._count and not options.working and waited >= options.timeout)

    def _failure(self, outage: ReadError) -> YolortError:
        source = self._source
        if self._count:
            place = f"after frame {self._count - 1} ({self._timeline.last:.2f} s)"
            remedy = outage.remedy or "Check the source."
            if source.kind == "url" and not source.live and not self._connector.has_end:
                remedy += " If it is a broadcast, pass --live (live=True) to have it connected again."
            return YolortError(f"{source.name}: was lost {place}: {outage.cause}. {remedy}")
        remedy = outage.remedy or {
            "file": "Check that it is a video, and that all of it was copied.",
            "camera": "Check that the camera is connected and not in use.",
        }.get(source.kind, "Check the address and the server.")
        if source.kind == "url" and redact(source.target).endswith("://"):
            remedy += " In a password, write / as %2F, ? as %3F and # as %23."
        return YolortError(f"{source.name}: cannot read it ({outage.cause}). {remedy}")

    def _frames_of(self, video: Video, after_packet: Callable[[], None]) -> Iterator[TimedFrame]:
        source, options, connector = self._source, self._options, self._connector
        is_paced = source.live and connector.segmented  # a segment comes all at once, and most of it would be dropped
        is_camera = source.live and source.kind == "url" and scheme_of(source.target) in LIVE_SCHEMES
        current_from, due, shown, selector = None, 0.0, 0.0, self._selector
        video.integrity.gaps = connector.gaps
        self._timeline.resume(time.monotonic() - self._last_frame_at)
        heard_at = time.monotonic()
        for frame in video.frames(self._timeline, options.with_sound, options.time_range):
            after_packet()
            if options.stop.is_set():
                return
            while source.live and not connector.has_end and connector.gaps:
                log.warning("%s: %s", source.name, connector.gaps.pop(0)[1])
            if frame is None:
                silence = time.monotonic() - heard_at
                if source.live and not is_paced and current_from is not None and silence > options.timeout:
                    raise av.error.TimeoutError(110, "no frames")  # the sound goes on, but not the image
                continue
            if is_paced:
                # A frame is due one interval after the last. After a late segment, frames come a little faster.
                now, interval = time.monotonic(), min(frame[0] - shown, 1.0)
                due = now if current_from is None else due + interval
                soonest = now if current_from is None else self._last_frame_at + interval / _CATCH_UP_SPEED
                options.stop.wait(max(due, soonest) - now)
            shown, self._last_frame_at = frame[0], time.monotonic()
            if current_from is None:
                current_from = self._last_frame_at + _BACKLOG_SECONDS * is_camera
            self._count += video.passed_over
            selector.skipped += video.passed_over
            video.passed_over = 0
            video.integrity.passed(self._count, frame[0])
            self._count += 1
            if self._last_frame_at >= current_from:
                if selector.wants(frame[0]):
                    yield TimedFrame(source, self._count - 1, *frame, options.clock(), selector.skipped)
                elif selector.is_over:
                    return
                elif not selector.picked:
                    options.working.add(source)
                    if source.sound:
                        source.sound.drop_before(frame[0])
            heard_at = time.monotonic()

    def _check_read(self, video: Video, whole: bool) -> None:
        """`whole` is false where reading stopped at the end of the time range that was asked for."""
        source = self._source
        if source.live and not self._connector.has_end:
            return
        if source.kind == "url" and video.is_mp4 and not self._count:
            raise YolortError(
                f"{source.name}: gave no frames. An MP4 with its index at the end needs a server that takes range "
                "requests. Download it and pass the file."
            )
        problem = video.integrity.verdict(self._connector.size(video), whole)
        if problem := problem or (None if self._count else "holds no frames"):
            raise YolortError(f"{source.name}: {problem}. {self._count} frames were read. Get an intact copy.")
