"""One connection to a video file, a URL or a camera, decoded with PyAV."""

import contextlib
import hashlib
import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import av

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.frame import Frame
from yolort.video.reading import nvdec
from yolort.video.reading.download import Download
from yolort.video.reading.integrity import IntegrityCheck
from yolort.video.reading.pixels import Converter, shown_width
from yolort.video.reading.seek import PASSED, Seek
from yolort.video.reading.sound import Sound
from yolort.video.reading.sources import Source
from yolort.video.reading.time_range import TimeRange
from yolort.video.reading.timeline import USUAL_RATE, Timeline

_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would render a text file as a video
_NO_TIMESTAMPS = av.format.Flags.no_timestamps.value
_HIGHEST_RATE = 1000  # with too few frames to go by, FFmpeg gives the clock's rate
_MOST_THREADS = 16  # FFmpeg's own ceiling, since each frame thread holds frames
_LATEST_STAMP = 2**60


def cause_of(error: Exception) -> str:
    """FFmpeg's reason alone: the exception's own text has the URL, with its password."""
    if isinstance(error, av.ExitError | TimeoutError):
        return "no data came in time"
    return str(getattr(error, "strerror", None) or type(error).__name__)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


class Video:
    """An open container. Opening and reading raise PyAV's errors: show them only through `cause_of`.

    Args:
        arguments: those of `av.open` that say what to open.
        gpu: the one to decode on.
        threads: the most that the decoder may use.
    """

    def __init__(self, source: Source, arguments: dict[str, Any], gpu: int | None, threads: int) -> None:
        self._source, self._threads = source, min(threads, _MOST_THREADS)
        self._hwaccel = None if gpu is None else nvdec.accelerator(gpu)
        # FFmpeg decodes a few frames to probe a stream, so the limit has to hold from the start.
        limit = {"max_pixels": str(limits.IMAGE_PIXELS)}
        self._container: Any = av.open(**arguments, options=limit, metadata_errors="replace", hwaccel=self._hwaccel)
        container = self._container
        cover = av.stream.Disposition.attached_pic
        videos = [stream for stream in container.streams.video if not stream.disposition & cover]
        if not videos or container.format.name in _TEXT_FORMATS or videos[0].codec_context is None:
            container.close()
            raise YolortError(
                f"{source.name}: holds no video that FFmpeg can decode. Check that it is the right source."
            )
        best = container.streams.best("video")
        self._video = best if best in videos and best.codec_context else videos[0]
        self._video.codec_context.options = limit
        rates = (self._video.guessed_rate, self._video.average_rate)
        self._rate = next((rate for rate in rates if rate and rate < _HIGHEST_RATE), None)
        self._interval = float(1 / (self._rate or USUAL_RATE))
        self._demuxed: Iterator[Any] = container.demux()
        self._ahead: deque[Any] = deque()
        self.is_mp4 = "mp4" in container.format.name
        # A fragmented MP4's duration is that of the fragments seen so far.
        self.states_length = bool(self._video.frames if self.is_mp4 else container.duration)
        self.integrity = IntegrityCheck(container, self._video)
        self.passed_over = 0  # the frames that a seek left out, until the caller has counted them
        self._file = arguments["file"]

    @property
    def size(self) -> int | None:
        """In bytes, where FFmpeg knows it."""
        size: int | None = self._container.size
        return size

    def _read_ahead(self) -> Iterator[Any]:
        """The video's packets from the first on. They are kept for `frames`, as is an error in reading them."""
        for position in itertools.count():
            if position == len(self._ahead):
                try:
                    self._ahead.append(next(self._demuxed))
                except StopIteration:
                    return
                except av.FFmpegError as error:
                    self._demuxed = _raising(error)
                    return
            if (packet := self._ahead[position]).size and packet.stream.index == self._video.index:
                yield packet

    def fingerprint(self) -> bytes:
        """Equal for two connections that begin with the same frame at the same time stamp."""
        packet = next(self._read_ahead(), None)
        return b"" if packet is None else hashlib.sha256(b"%a %b" % (packet.pts, bytes(packet))).digest()

    def frames(
        self, timeline: Timeline, with_sound: bool, time_range: TimeRange
    ) -> Iterator[tuple[float, Frame] | None]:
        """Each frame with its time, and None after each packet, so that the caller can stop between frames too.

        The frames of a finite source begin at the last keyframe before the start of `time_range`.
        """
        source = self._source
        video = self._video
        decoder = video.codec_context
        convert = Converter(self._threads)
        self._check_pixels(decoder.width * decoder.height)
        video.thread_type = "SLICE" if source.live else "AUTO"  # each frame thread holds a frame back
        video.thread_count = self._thread_count()
        source.rate = time_range.rate(self._rate)
        source.length = time_range.length(video.frames, self._rate)
        # The container's word on the shape of the pixels beats the codec's, which may change in mid-stream.
        stated_aspect = video.sample_aspect_ratio if video.sample_aspect_ratio != decoder.sample_aspect_ratio else None
        audio = self._audio() if with_sound else None
        seek = self._seek(time_range.start, timeline) if time_range.start and not source.live else None
        for packet in self._packets(seek):
            if packet is PASSED:
                yield None
                continue
            if packet is not None and packet.stream.index != video.index:
                if source.sound and audio and packet.stream.index == audio.index:
                    source.sound.add(packet, timeline.offset)
            else:
                for decoded in self._decode(packet):
                    if seek and not seek.arrived:
                        if (number := seek.number_of(decoded)) is None:
                            continue
                        if number:
                            self.passed_over = number
                            self.integrity.forget()
                    if decoded.is_corrupt:
                        self.integrity.note("a frame has errors")
                    if self._hwaccel and decoded.format.name != "cuda":
                        self._hwaccel = None  # so that it is said once
                        log.warning("%s: NVDEC refused this %s video, so the CPU decodes it", source.name, decoder.name)
                    width = shown_width(decoded.width, stated_aspect or decoder.sample_aspect_ratio)
                    self._check_pixels(width * decoded.height)
                    pixels = convert(decoded, width)
                    seconds = timeline.place(self._stamp(decoded), self._interval)
                    if source.sound and timeline.offset is not None:
                        source.sound.place(timeline.offset)
                    yield seconds, pixels
            yield None

    def _thread_count(self) -> int:
        """NVDEC has surfaces for only a few frame threads. A live source's slice threads need none."""
        decoder = self._video.codec_context
        if self._hwaccel is None or self._source.live or not decoder.is_hwaccel:
            return self._threads
        # `is_hwaccel` says only that NVDEC will be asked. FFmpeg falls back to the CPU in silence.
        first = self._first_frame(nvdec.trial_decoder(decoder, self._hwaccel))
        is_refused = first is not None and first.format.name != "cuda"
        return self._threads if is_refused else min(self._threads, nvdec.THREADS)

    def _first_frame(self, decoder: Any) -> Any:
        for packet in self._read_ahead():
            with contextlib.suppress(av.FFmpegError):  # it is met again, and noted, if this packet is needed
                if frames := decoder.decode(packet):
                    return frames[0]
        return None

    def _seek(self, start: float, timeline: Timeline) -> Seek | None:
        """Decodes the first frame, from which times count. None where packets cannot be counted or timed as frames."""
        video = self._video
        decoder = video.codec_context
        first = self._first_frame(decoder)
        decoder.flush_buffers()
        if first is None or first.pts is None or self._container.format.flags & _NO_TIMESTAMPS:
            return None
        is_reordered_avi = self._container.format.name == "avi" and decoder.has_b_frames
        if is_reordered_avi or (first.interlaced_frame and decoder.name == "h264"):  # a packet may hold one field
            return None
        timeline.offset = -float(first.pts * video.time_base)
        return Seek(video, first.pts, first.pts + min(int(start / video.time_base), _LATEST_STAMP))

    def _has_whole_index(self) -> bool:
        is_file = self._source.kind == "file" and isinstance(self._file, str) and self._source.target.is_file()
        can_seek = is_file or (isinstance(self._file, Download) and self._file.seekable())
        return bool(self.is_mp4 and self.states_length and can_seek)

    def _check_pixels(self, pixels: int) -> None:
        what = f"{self._source.name}: a frame's number of pixels"
        limits.check(pixels, limits.IMAGE_PIXELS, what, "Scale the video down.")

    def _stamp(self, decoded: Any) -> float | None:
        kind = self._container.format
        if self._source.live and (kind.flags & _NO_TIMESTAMPS or kind.name.endswith("_pipe")):
            return time.monotonic()  # as from an MJPEG camera, for which FFmpeg would assume 25 frames a second
        stamp = decoded.dts if kind.name == "avi" else decoded.best_effort_timestamp  # AVI stores no times to show at
        return None if stamp is None else float(stamp * self._video.time_base)

    def _audio(self) -> Any:
        audio = self._container.streams.best("audio")
        if audio is None or audio.codec_context is None or not audio.rate:
            return None
        self._source.sound = self._source.sound or Sound(audio, self._source.live)
        return audio

    def _packets(self, seek: Seek | None) -> Iterator[Any]:
        """Where a file cannot be read further, None stands for the packet that empties the decoder."""
        try:
            ahead = (self._ahead.popleft() for _ in range(len(self._ahead)))
            packets: Iterator[Any] = itertools.chain(ahead, self._demuxed)
            if seek and self._has_whole_index():
                packets = seek.by_index(self._container)
            packets = filter(self.integrity.admits, packets)
            yield from seek.from_keyframe(packets) if seek else packets
        except av.FFmpegError as error:
            if self._source.live:
                raise
            self.integrity.note(cause_of(error))
            yield None

    def _decode(self, packet: Any) -> list[Any]:
        if packet is not None and not packet.size and packet.dts is not None:
            return []  # "repeat the last frame", which a decoder would take for the end
        try:
            return list(self._video.codec_context.decode(packet))
        except av.FFmpegError as error:
            self.integrity.note(cause_of(error))
            return []

    def close(self) -> None:
        self._container.close()
