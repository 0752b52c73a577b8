"""Connecting to a source, finding out whether it has an end, and telling that end from an outage."""

import contextlib
import ssl
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from yolort.common.errors import YolortError
from yolort.common.urls import scheme_of
from yolort.core.frame import Frame, as_frame
from yolort.video.reading import hls, stills
from yolort.video.reading.decode import Video
from yolort.video.reading.download import Download, ReadError, Session
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import Source

_NETWORK_PROTOCOLS = "httpproxy,tls,tcp,udp,rtp,srtp,rtmp,rtmps"
_LARGEST_STILL = 2**29  # bytes
# Failures to open RTSP over TCP that UDP would meet too.
_NOT_THE_TRANSPORT = (
    av.error.ExitError,
    av.error.HTTPUnauthorizedError,
    av.error.HTTPNotFoundError,
    ConnectionRefusedError,
    TimeoutError,
)


class Replay(Exception):
    """A source that the caller called live has begun again from its first frame, so it is a recording."""


class Connector:
    """Connects to one source as often as it takes. Multipart HTTP, and HLS with no end, make the source `live`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self.session = Session(options.timeout)
        self._hls = hls.Playlist(self.session, options.timeout, options.with_sound)
        self._feed: Download | hls.Playlist | None = None  # what FFmpeg reads from, unless it opens the source itself
        self.has_end = False  # whether the source said at the outset that it is finite
        self._first, self._fingerprint = True, b""

    @property
    def failure(self) -> ReadError | None:
        """Why the data of the latest connection stopped early. FFmpeg takes that for the end."""
        return self._feed.failure if self._feed else None

    @property
    def gaps(self) -> list[tuple[float, str]]:
        return self._hls.gaps

    @property
    def segmented(self) -> bool:
        return self._feed is self._hls

    @property
    def playlist_ended(self) -> bool:
        return self.segmented and self._hls.ended and not self.failure

    def has_ended(self, video: Video) -> bool:
        """Once the frames of a connection have run out with no failure: whether the source has no more."""
        return not self._source.live or self.has_end or self.playlist_ended or video.integrity.reached_stated_end()

    def size(self, video: Video) -> int | None:
        """The source's length in bytes, once it has been read."""
        return self._feed.size or self._feed.tell() if isinstance(self._feed, Download) else video.size

    @contextlib.contextmanager
    def connect(self) -> Iterator[Video | Frame]:
        """The open video, or the image that a URL turned out to hold."""
        source, self._feed = self._source, None
        with contextlib.ExitStack() as stack:
            if source.kind == "file":
                opened: Video | Frame = self._open_file()
            elif source.kind == "camera":
                opened = self._open_camera()
            elif scheme_of(source.target) in ("http", "https"):
                opened = self._open_http(stack.enter_context(contextlib.closing(Download(self.session, source.target))))
            else:
                opened = self._open_broadcast()
            if isinstance(opened, Video):
                stack.callback(opened.close)
                if isinstance(self._feed, Download):
                    self.has_end = self._feed.size is not None or opened.states_length
                    # A multipart camera with no signal sends the same image, which is no replay.
                    if source.live and not self.has_end and not self._feed.is_multipart:
                        self._check_for_replay(opened)
            self._first = False
            yield opened

    def _video(self, **arguments: Any) -> Video:
        return Video(self._source, arguments, self._options.gpu, self._options.threads)

    def _open_file(self) -> Video:
        path = self._source.target
        head = b""
        with contextlib.suppress(OSError):  # FFmpeg will meet the same error
            if path.is_file():
                with path.open("rb") as file:
                    head = file.read(stills.SIGNATURE_BYTES)
        if hls.is_playlist(head):
            return self._open_playlist(path)
        # The prefix keeps a name from being read as a protocol, and the list keeps a script off the network.
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        return self._video(file=f"file:{path}", container_options=options)

    def _open_camera(self) -> Video:
        target = self._source.target
        if sys.platform == "darwin":
            return self._video(file=target, format="avfoundation", container_options={"framerate": "30"})
        device = f"/dev/video{target}" if target.isdecimal() else target
        return self._video(file=device, format="v4l2", timeout=self._options.timeout)

    def _open_broadcast(self) -> Video:
        url, timeout = self._source.target, self._options.timeout
        options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "rw_timeout": str(int(timeout * 1e6)), "tls_verify": "1"}
        options |= self._latency_options()
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
        if not url.startswith("rtsp"):
            return self._video(file=url, container_options=options, timeout=timeout)
        options["analyzeduration"] = "100000"  # the frames read while FFmpeg probes are that much older
        try:  # TCP first, since UDP loses packets, which smears the image
            return self._video(file=url, container_options=options | {"rtsp_transport": "tcp"}, timeout=timeout)
        except av.FFmpegError as error:
            if scheme_of(url) == "rtsps" or isinstance(error, _NOT_THE_TRANSPORT):  # UDP would leave TLS behind
                raise
        return self._video(file=url, container_options=options | {"rtsp_transport": "udp"}, timeout=timeout)

    def _latency_options(self) -> dict[str, str]:
        return {"fflags": "-genpts", "fpsprobesize": "0"} if self._source.live else {}  # both hold frames back

    def _open_playlist(self, top: Download | Path) -> Video:
        arguments = self._hls.connect(top, from_start=self._options.live is False)
        self._feed = self._hls
        if self._first:
            self.has_end = self._hls.ended
        if self._options.live is None:
            self._source.live = self._source.live or not self.has_end
        return self._video(**arguments)

    def _open_http(self, download: Download) -> Video | Frame:
        head = download.peek(stills.SIGNATURE_BYTES)
        if hls.is_playlist(head):
            return self._open_playlist(download)
        self._feed = download
        if stills.has_image_signature(head) and (frame := self._still_in(download)):
            return frame
        if download.is_multipart and self._options.live is None:
            self._source.live = True
        return self._video(
            file=download,
            format="mpjpeg" if download.is_multipart else None,
            container_options={"protocol_whitelist": "none", **self._latency_options()},
        )

    def _still_in(self, download: Download) -> Frame | None:
        """None for an animation or Motion JPEG, which FFmpeg then reads from the start."""
        count = 2**12
        while len(content := download.peek(count)) == count:
            if stills.is_motion_jpeg(content) or count >= _LARGEST_STILL:
                return None
            count *= 2
        if download.failure:
            raise download.failure
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            try:
                return as_frame(file.name, bits=self._options.bits) if stills.is_still(Path(file.name)) else None
            except YolortError as error:
                raise YolortError(str(error).replace(file.name, self._source.name)) from None

    def _check_for_replay(self, video: Video) -> None:
        """A recording that the caller has called live would otherwise be read again each time that it ends."""
        earlier = self._fingerprint
        self._fingerprint = video.fingerprint()
        if earlier and earlier == self._fingerprint:
            raise Replay
