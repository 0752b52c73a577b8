"""Writing H.264 in MP4, with a source's timing and sound."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, writing
from yolort.common.replacing import check_replaceable
from yolort.core.frame import Frame, FrameLike, as_frame
from yolort.core.threads import thread_count
from yolort.video.reading.sources import Source
from yolort.video.writing.fragmented_mp4 import FragmentedMp4File
from yolort.video.writing.signals import uninterrupted

_TICK = Fraction(1, 90_000)
_SUFFIXES = ".mp4", ".m4v", ".mov"
_MARK = "Written by yolort"
_SIGNATURE = rb"(?s)....ftyp.*" + _MARK.encode()
_MATRICES = {"bt601": 5, "bt709": 1, "bt2020": 9}  # FFmpeg's numbers, in its tags and in its scaler
_RANGES = {False: 1, True: 2}
_USUAL_COLOURS = "bt601", False  # what a player that ignores the tags assumes too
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
# The fastest preset, since any other takes longer than detection. It has no B-frames, so packets come in the frames'
# order and uneven times give the right duration; and it holds no frame back, which a kill would lose.
_ENCODER = {"preset": "ultrafast", "crf": "22", "x264-params": "sync-lookahead=0"}


class VideoWriter:
    """Writes frames as H.264 in MP4. The file can be played however the process ends.

    The video has the first frame's size, made even by repeating the last row or column. Frames of another size are
    fitted into it. It replaces an earlier video of yolort's, and no other file.

    Args:
        source: a result's `origin`, for its frame rate; and for its sound, if its stream saves.
        threads: the most that the encoder may use. By default, one for each core that the process may use.
        start: the source's time at which the video begins.
        frame_rate: of frames that are written with no time. By default the source's, or 25.
    """

    def __init__(
        self,
        path: StrPath,
        source: Source | None = None,
        threads: int | None = None,
        start: float = 0.0,
        *,
        frame_rate: float | None = None,
    ) -> None:
        if Path(path).suffix.lower() not in _SUFFIXES:
            raise YolortError(f"{path}: the video is an MP4 file. Name it with {', '.join(_SUFFIXES)}.")
        if frame_rate is not None and not (isinstance(frame_rate, numbers.Real) and 0.001 <= frame_rate <= 1000):
            raise YolortError(f"frame_rate is {frame_rate!r}. Use a number of frames a second, up to 1000.")
        check_replaceable(path, _SIGNATURE, "a video", "Choose another name.")
        self.path = Path(path)
        self._start = start
        self._source = source
        self._threads = min(thread_count(threads), _MOST_THREADS)
        self._held: Any = None  # the last packet, whose duration is known when the next one comes
        self._container: Any = None
        self._is_closed = False
        self._sound: _SoundTrack | None = None
        self._reformatter = VideoReformatter()
        self._rate = Fraction(frame_rate or (source and source.rate) or 25).limit_denominator(1001)
        self._step = max(round(1 / (self._rate * _TICK)), 1)
        self._last_pts: int | None = None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        # A packet that is encoded and not stored would spoil the frames after it.
        with uninterrupted(), writing(self.path):
            try:
                yield
            except av.FFmpegError as error:
                raise OSError(error.errno, error.strerror) from error

    def _open(self, first: Frame) -> None:
        source = self._source
        width, height = first.size
        self._colours = (first.matrix, first.full_range) if len(first.arrays) > 1 else _USUAL_COLOURS
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = FragmentedMp4File(self.path)
        container = av.open(self._file, "w", "mp4", container_options=_MUXER)
        container.metadata["comment"] = _MARK
        video: Any = container.add_stream("libx264", self._rate, _ENCODER)
        video.width, video.height, video.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        video.time_base = video.codec_context.time_base = _TICK
        video.codec_context.colorspace = _MATRICES[self._colours[0]]
        video.codec_context.color_range = _RANGES[self._colours[1]]
        video.codec_context.gop_size = min(max(round(2 * self._rate), 1), 250)
        video.codec_context.thread_type = "SLICE"  # each frame thread would hold a frame back
        video.codec_context.thread_count = self._threads
        if source and source.sound:
            self._sound = _SoundTrack(container, source.sound, self._start)
        self._container, self._video, self._size = container, video, (width, height)
        container.start_encoding()
        self._file.checkpoint()

    def write(self, frame: FrameLike, time: float | None = None) -> None:
        """`frame` is any that a Detector takes. `time` is in seconds; by default, a frame after the last."""
        if self._is_closed:
            raise YolortError(f"{self.path}: this VideoWriter is closed. Make a new one.")
        if time is not None and not math.isfinite(time):
            raise YolortError(f"{self.path}: a frame's time is {time}. Give seconds from the start.")
        pixels = as_frame(frame).to_host()
        with self._writing():
            if self._container is None:
                self._open(pixels)
            picture = self._picture(pixels)
            last = self._last_pts
            pts = (0 if last is None else last + self._step) if time is None else round((time - self._start) / _TICK)
            picture.pts = self._last_pts = max(pts, 0 if last is None else last + 1)
            picture.time_base = _TICK
            self._encode(picture)
            if self._sound:
                self._sound.write_until(float(pts * _TICK))
            self._file.checkpoint()

    def _picture(self, frame: Frame) -> Any:
        """A decoder's planes go to the encoder with no conversion, if they are like the first frame's."""
        width, height = self._size
        is_like_first = frame.size == self._size and (frame.matrix, frame.full_range) == self._colours
        if len(frame.arrays) > 1 and is_like_first and width % 2 == height % 2 == 0:
            luma, *chroma = frame.arrays
            planes = [luma, *(chroma if frame.layout == "i420" else chroma[0].transpose(2, 0, 1))]
            return av.VideoFrame.from_numpy_buffer(np.concatenate(planes, axis=None).reshape(-1, width), "yuv420p")
        bgr = frame.arrays[0] if frame.layout == "bgr" and frame.arrays[0].shape[2] == 3 else frame.bgr()
        if frame.size != self._size:
            bgr = np.asarray(ImageOps.pad(Image.fromarray(bgr), self._size, Image.Resampling.BILINEAR))
        if width % 2 or height % 2:
            bgr = np.pad(bgr, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        matrix, full_range = self._colours
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(bgr), "bgr24"),
            format="yuv420p",
            threads=1,
            dst_colorspace=_MATRICES[matrix],
            dst_color_range=_RANGES[full_range],
        )

    def _encode(self, frame: Any) -> None:
        for packet in self._video.encode(frame):
            self._store_held(packet.pts)
            self._held = packet

    def _store_held(self, until: int) -> None:
        if (packet := self._held) is not None:
            self._held, packet.duration = None, until - packet.pts
            self._container.mux(packet)

    def _flush(self, end: int, whole: bool) -> None:
        self._encode(None)
        self._store_held(end)
        if self._sound:
            self._sound.write_until(math.inf if whole else float(end * _TICK))
            self._sound.flush()

    def close(self, whole: bool = False) -> None:
        """`whole` says that the source has ended, so that sound beyond its last frame belongs in the file."""
        self._is_closed = True
        if self._container is None:
            return
        with self._writing():
            try:
                if self._last_pts is not None:
                    self._flush(self._last_pts + self._step, whole)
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
