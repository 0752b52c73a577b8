"""A source's audio, on its way from the reader to a saved video."""

import contextlib
import io
from collections import deque
from typing import Any

import av

_LIVE_BACKLOG = 4096  # packets: over a minute


class Sound:
    """Packets where an MP4 can hold them as they are, and otherwise decoded samples, each with its time.

    Attributes:
        template: for packets, a stream with their codec's parameters that outlives the source's container.
    """

    def __init__(self, stream: Any, live: bool) -> None:
        self.codec, self.rate, self.channels = stream.codec_context.codec.canonical_name, stream.rate, stream.channels
        self.pieces: deque[tuple[float, Any]] = deque(maxlen=_LIVE_BACKLOG if live else None)
        self._unplaced: deque[Any] = deque(maxlen=_LIVE_BACKLOG)
        self.template: Any = None
        # The MP4's header is written before any packet, so it cannot describe AC-3, or AAC from a broadcast.
        fits = self.codec == "mp3" or (self.codec in ("aac", "alac", "opus") and stream.codec_context.extradata)
        if fits and not live:
            self._holder = av.open(io.BytesIO(), "w", "mp4")
            with contextlib.suppress(av.FFmpegError, ValueError):
                self.template = self._holder.add_stream_from_template(stream, opaque=True)

    def add(self, packet: Any, offset: float | None) -> None:
        """`offset` takes the container's times to the video's. It is None until the first frame is decoded."""
        if self.template is None:
            with contextlib.suppress(av.FFmpegError):  # a gap in the sound does not stop the images
                self._unplaced.extend(packet.decode())
        elif packet.size:
            self._unplaced.append(packet)
        if offset is not None:
            self.place(offset)

    def drop_before(self, time: float) -> None:
        while self.pieces and self.pieces[0][0] < time:
            self.pieces.popleft()

    def place(self, offset: float) -> None:
        while self._unplaced:
            piece = self._unplaced.popleft()
            if piece.pts is not None:
                self.pieces.append((float(piece.pts * piece.time_base) + offset, piece))
