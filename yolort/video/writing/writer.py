"""Writing H.264 in MP4, with a source's timing and sound."""

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from yolort.common.files import StrPath, writing
from yolort.core.threads import thread_count
from yolort.video.reading.sources import Source
from yolort.video.writing.fragmented_mp4 import FragmentedMp4File
from yolort.video.writing.signals import uninterrupted

_TICK = Fraction(1, 90_000)
_BT601, _LIMITED_RANGE = 6, 1  # the matrix that a player which ignores the tag assumes too
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_SOUND_SLACK_SECONDS = 0.1
_MOST_THREADS = 16
# The file grows by fragments of half a second, each playable as soon as it is there. Closing adds an index and makes
# it an ordinary MP4.
_MUXER = {
    "movflags": "hybrid_fragmented+empty_moov+default_base_moof",
    "frag_duration": "500000",
    "flush_packets": "1",
    "max_interleave_delta": "250000",  # how long frames wait for sound that has paused
    "use_editlist": "1",
}
# Without B-frames, packets come in the frames' order, and uneven times give the right duration.
_ENCODER = {"preset": "veryfast", "crf": "20", "bf": "0", "x264-params": "sync-lookahead=0"}
_LOOKAHEAD_SECONDS, _MOST_LOOKAHEAD = 0.25, 10  # a kill loses the frames that the encoder holds


class VideoWriter:
    """Takes BGR frames with their times. The file can be played however the process ends.

    The video has the first frame's size, made even by repeating the last row or column. Frames of another size are
    fitted into it.

    Args:
        source: a result's `origin`, for its frame rate and its sound.
        threads: the most that the encoder may use. By default, one for each core that the process may use.
        start: the source's time at which the video begins.
    """

    def __init__(
        self, path: StrPath, source: Source | None = None, threads: int | None = None, start: float = 0.0
    ) -> None:
        self._start = start
        self.path, self._source, self._threads = Path(path), source, min(thread_count(threads), _MOST_THREADS)
        self._held: Any = None  # the last packet, whose duration is known when the next one comes
        self._container: Any = None
        self._sound: _SoundTrack | None = None
        self._reformatter = VideoReformatter()
        self._rate = (source and source.rate) or Fraction(25)
        self._last_pts, self._step = -1, max(round(1 / (self._rate * _TICK)), 1)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        # A packet that is encoded and not stored would spoil the frames after it.
        with uninterrupted(), writing(self.path):
            try:
                yield
            except av.FFmpegError as error:
                raise OSError(error.errno, error.strerror) from error

    def _open(self, width: int, height: int) -> None:
        source = self._source
        self._file = FragmentedMp4File(self.path)
        container = av.open(self._file, "w", "mp4", container_options=_MUXER)
        lookahead = min(int(_LOOKAHEAD_SECONDS * self._rate), _MOST_LOOKAHEAD)
        video: Any = container.add_stream("libx264", self._rate, _ENCODER | {"rc-lookahead": str(lookahead)})
        video.width, video.height, video.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        video.time_base = video.codec_context.time_base = _TICK
        video.codec_context.colorspace, video.codec_context.color_range = _BT601, _LIMITED_RANGE
        video.codec_context.gop_size = min(max(round(2 * self._rate), 1), 250)
        video.codec_context.thread_type = "SLICE"  # each frame thread would hold a frame back
        video.codec_context.thread_count = self._threads
        if source and source.sound:
            self._sound = _SoundTrack(container, source.sound, self._start)
        self._container, self._video, self._size = container, video, (width, height)
        container.start_encoding()
        self._file.checkpoint()

    def write(self, bgr: np.ndarray, time: float) -> None:
        """`time` is in seconds from the source's start."""
        time -= self._start
        with self._writing():
            if self._container is None:
                self._open(bgr.shape[1], bgr.shape[0])
            if (bgr.shape[1], bgr.shape[0]) != self._size:
                bgr = np.asarray(ImageOps.pad(Image.fromarray(bgr), self._size, Image.Resampling.BILINEAR))
            if any(side % 2 for side in self._size):
                bgr = np.pad(bgr, ((0, self._size[1] % 2), (0, self._size[0] % 2), (0, 0)), "edge")
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(bgr, "bgr24"),
                format="yuv420p",
                threads=1,
                dst_colorspace="itu601",  # type: ignore[arg-type]
                dst_color_range=_LIMITED_RANGE,
            )
            frame.pts = self._last_pts = max(round(time / _TICK), self._last_pts + 1)
            frame.time_base = _TICK
            self._encode(frame)
            if self._sound:
                self._sound.write_until(time)
            self._file.checkpoint()

    def _encode(self, frame: Any) -> None:
        for packet in self._video.encode(frame):
            self._store_held(packet.pts)
            self._held = packet

    def _store_held(self, until: int) -> None:
        if (packet := self._held) is not None:
            self._held, packet.duration = None, until - packet.pts
            self._container.mux(packet)

    def close(self, whole: bool = False) -> None:
        """`whole` says that the source has ended, so that sound beyond its last frame belongs in the file."""
        if self._container is None:
            return
        with self._writing():
            try:
                self._encode(None)
                self._store_held(self._last_pts + self._step)
                if self._sound:
                    self._sound.write_until(math.inf if whole else float((self._last_pts + self._step) * _TICK))
                    self._sound.flush()
            finally:
                container, self._container = self._container, None
                container.close()
                self._file.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _SoundTrack:
    """Copies packets, or encodes samples as AAC."""

    def __init__(self, container: Any, sound: Any, start: float) -> None:
        self._start = start
        self._container, self._sound, self._copies = container, sound, sound.template is not None
        self._position = -math.inf  # the last packet's time, or the number of samples encoded
        self._resampler: Any = None
        self._resampled: object = None
        if self._copies:
            self._stream = container.add_stream_from_template(sound.template, opaque=True)
        else:
            rate = sound.rate if sound.rate in _AAC_RATES else _AAC_RATES[-1]
            self._stream = container.add_stream("aac", rate, layout="mono" if sound.channels == 1 else "stereo")

    def write_until(self, end: float) -> None:
        pieces = self._sound.pieces
        while pieces and pieces[0][0] - self._start < end:
            time, piece = pieces.popleft()
            if (time := time - self._start) > -_SOUND_SLACK_SECONDS:
                (self._copy if self._copies else self._encode)(time, piece)

    def _copy(self, time: float, packet: Any) -> None:
        if time > self._position:
            self._position, packet.stream = time, self._stream
            packet.pts = packet.dts = round(time / packet.time_base)
            self._container.mux(packet)

    def _encode(self, time: float, samples: Any) -> None:
        stream = self._stream
        if (kind := (samples.format.name, samples.layout.name, samples.rate)) != self._resampled:
            self._resampler, self._resampled = av.AudioResampler(stream.format, stream.layout, stream.rate), kind
        if abs(time * stream.rate - self._position) > _SOUND_SLACK_SECONDS * stream.rate:
            if time * stream.rate < self._position:
                return
            self._position = max(round(time * stream.rate), 0)  # the start, or a gap
        samples.pts = None
        for frame in self._resampler.resample(samples):
            frame.pts, frame.time_base = self._position, Fraction(1, stream.rate)
            self._position += frame.samples
            self._container.mux(stream.encode(frame))

    def flush(self) -> None:
        if not self._copies:
            self._container.mux(self._stream.encode(None))
