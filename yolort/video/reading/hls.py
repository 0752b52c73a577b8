"""HTTP Live Streaming. FFmpeg demuxes the segments, and gets every playlist, key and segment from here.

Left to itself, FFmpeg skips missing segments in silence, fetches every variant, and does not say whether a broadcast
ended or was lost. The playlists that it is given name each resource by a made-up URL, so it can open nothing else.
"""

import hashlib
import io
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import av
import m3u8

from yolort.common import limits, urls
from yolort.video.reading.download import Download, ReadError, Session

_ROOT = "http://hls.invalid/"
_MASTER = f"{_ROOT}master"
_NEVER = str(2**31 - 1)
_OPTIONS = {
    "format_whitelist": "hls,mpegts,mov,aac,ac3,eac3,mp3",
    "extension_picky": "0",  # the made-up URLs have no suffix
    "http_persistent": "0",  # this and the next reach into FFmpeg's own HTTP client
    "http_multiple": "0",
    "max_reload": _NEVER,  # `_Track.load` decides when a broadcast has stalled
    "m3u8_hold_counters": _NEVER,
}
_TS_SYNC_BYTE, _TS_PACKET_BYTES = b"\x47", 188
_LARGEST_WHOLE_RESOURCE = (
    2**30
)  # bytes of what is read at once: an encrypted segment, a key or an initialisation section


def is_playlist(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").startswith(b"#EXTM3U")


class _LocalFile:
    """A file of a playlist on disk, read as a `Download` is."""

    failure = None

    def __init__(self, path: str, start: int = 0, end: int | None = None) -> None:
        if urls.scheme_of(path):
            raise ReadError("a playlist on disk may not name a URL")
        try:
            self._file = Path(path).open("rb")  # noqa: SIM115
            self._file.seek(start)
        except (OSError, ValueError) as error:
            raise ReadError(getattr(error, "strerror", "its name is not valid"), status=404) from None
        self.url, self.close, self._end = path, self._file.close, end

    def read(self, count: int) -> bytes:
        return self._file.read(count if self._end is None else min(count, self._end - self._file.tell()))


_Body = Download | _LocalFile


def _read_all(body: _Body, limit: int) -> bytes:
    content = bytearray()
    while len(content) <= limit and (more := body.read(2**16)):
        content += more
    body.close()
    if len(content) > limit:
        raise ReadError(f"a file of the playlist is over the limit of {limit:,} bytes")
    if body.failure:
        raise body.failure
    return bytes(content)


def _parse(body: _Body) -> Any:
    content = _read_all(body, limits.TEXT_BYTES)
    try:
        if is_playlist(content):
            return m3u8.M3U8(content.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, TypeError, LookupError):
        pass
    raise ReadError("the playlist is not valid HLS")


def _locate(base: str, reference: str) -> str:
    if urls.scheme_of(base):
        try:
            return urljoin(base, reference)
        except ValueError:
            raise ReadError("the playlist holds a URL that is not valid") from None
    reference = re.sub(r"^file:(//)?", "", reference)
    return reference if urls.scheme_of(reference) else str(Path(base).parent / reference)


def _quality(variant: Any) -> tuple[int, int]:
    width, height = variant.stream_info.resolution or (0, 0)
    return width * height, variant.stream_info.bandwidth or 0


def _decrypt(content: bytes, options: dict[str, str]) -> bytes:
    """AES-128, by FFmpeg."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        secrets = {"key": options["key"], "iv": options["iv"]}
        try:
            with av.open(f"crypto:file:{file.name}", "r", "data", container_options=secrets) as container:
                return b"".join(bytes(packet) for packet in container.demux() if packet.size)
        except av.FFmpegError:
            raise ReadError("a segment cannot be decrypted") from None


class _Resource(NamedTuple):
    url: str
    sequence: int | None = None  # None for a key or an initialisation section
    seconds: float = 0.0


class _Track:
    """One media playlist: the video's, or that of sound which comes apart from it."""

    def __init__(self, name: str, url: str) -> None:
        self.url, self.stand_in = url, f"{_ROOT}{name}"
        self.resources: dict[str, _Resource] = {}
        self.text, self.ended = "", False
        self.last_given: str | None = None
        self.restart()

    def restart(self) -> None:
        self.next_sequence: int | None = None
        self.elapsed = 0.0
        self._newest, self._grew_at = -1, time.monotonic()

    def load(self, playlist: Any, base: str, timeout: float) -> None:
        resources: dict[str, _Resource] = {}

        def stand_in(reference: str, sequence: int | None = None, seconds: float = 0.0) -> str:
            url = _locate(base, reference)
            # A segment is known by its number and its name, since a server may sign its URL afresh on each load.
            identity = url if sequence is None else (sequence, reference.partition("?")[0])
            name = f"{self.stand_in}/{hashlib.sha256(ascii(identity).encode()).hexdigest()}"
            resources[name] = _Resource(url, sequence, seconds)
            return name

        playlist.segments[:] = [segment for segment in playlist.segments if segment.uri]  # not one still being made
        for key in playlist.keys:
            if key and key.uri:
                key.uri = stand_in(key.uri)
        for segment in playlist.segments:
            segment.uri = stand_in(segment.uri, segment.media_sequence, segment.duration or 0.0)
            segment.title = None
            if segment.init_section:
                segment.init_section.uri = stand_in(segment.init_section.uri)
        # A file on disk is read as far as it goes, as any other recording is.
        playlist.is_endlist = playlist.is_endlist or playlist.playlist_type == "vod" or not urls.scheme_of(base)
        self.resources, self.text, self.ended = resources, playlist.dumps(), playlist.is_endlist
        newest = (playlist.media_sequence or 0) + len(playlist.segments)
        if newest > self._newest:
            self._newest, self._grew_at = newest, time.monotonic()
        elif not self.ended and time.monotonic() - self._grew_at > timeout + (playlist.target_duration or 0):
            raise ReadError("no new segment came in time", passing=True)

    def was_given(self, sequence: int) -> bool:
        last = self.resources.get(self.last_given or "")
        return last is not None and last.sequence is not None and sequence <= last.sequence


class _Segment:
    """A segment's body, which reports at its end whether it was whole."""

    def __init__(self, body: _Body, on_failure: Callable[[ReadError], None]) -> None:
        self._body, self._on_failure, self.close = body, on_failure, body.close
        self._first_byte, self._size, self._ended = b"", 0, False

    def read(self, count: int) -> bytes:
        data = self._body.read(count)
        self._first_byte, self._size = self._first_byte or data[:1], self._size + len(data)
        if count and not data and not self._ended:
            self._ended = True
            if failure := self._body.failure or self._flaw():
                self._on_failure(failure)
        return data

    def _flaw(self) -> ReadError | None:
        if self._first_byte in (b"", b"<", b"{"):  # nothing, or a server's error page
            return ReadError("it holds no video")
        if self._first_byte == _TS_SYNC_BYTE and self._size % _TS_PACKET_BYTES:
            return ReadError("it is cut short")
        return None


class Playlist:
    """One variant of an HLS source. Across connections, it gives each segment once.

    Attributes:
        failure: what ended this connection early.
        gaps: the segments that were passed over, each as its time in seconds and a description.
    """

    def __init__(self, session: Session, timeout: float, with_sound: bool) -> None:
        self._session, self._timeout, self._with_sound = session, timeout, with_sound
        self._tracks: dict[str, _Track] = {}
        self._loaded: set[_Track] = set()  # those whose text FFmpeg has yet to see
        self._master, self._on_disk = "", False
        self.failure: ReadError | None = None
        self.gaps: list[tuple[float, str]] = []

    @property
    def ended(self) -> bool:
        """Whether the playlist says that no segment will be added."""
        return self._tracks["video"].ended

    def connect(self, top: Download | Path, from_start: bool) -> dict[str, Any]:
        """Read the playlist `top`, and return the arguments for `av.open`."""
        self.failure, self.gaps, self._on_disk = None, [], isinstance(top, Path)
        body = top if isinstance(top, Download) else _LocalFile(str(top))
        playlist = _parse(body)
        if playlist.is_variant and playlist.playlists:
            first = self._choose_variant(playlist, body.url)
        else:
            first = self._add_track("video", body.url, playlist).stand_in
        return {
            "file": first,
            "format": "hls",
            "io_open": self._open,
            "container_options": _OPTIONS | ({"live_start_index": "0"} if from_start else {}),
        }

    def _choose_variant(self, master: Any, base: str) -> str:
        variant = max(master.playlists, key=_quality)
        video = self._add_track("video", _locate(base, variant.uri))
        sounds = [media for media in variant.media if media.type == "AUDIO" and media.uri and self._with_sound]
        if not sounds:
            return video.stand_in
        sound = self._add_track("sound", _locate(base, max(sounds, key=lambda media: media.default == "YES").uri))
        self._master = (
            f'#EXTM3U\n#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="sound",NAME="sound",URI="{sound.stand_in}"\n'
            f'#EXT-X-STREAM-INF:BANDWIDTH=1,AUDIO="sound"\n{video.stand_in}\n'
        )
        return _MASTER

    def _add_track(self, name: str, url: str, playlist: Any = None) -> _Track:
        track = self._tracks.setdefault(name, _Track(name, url))
        track.url = url
        track.restart()
        if playlist is None:
            self._reload(track)
        else:
            track.load(playlist, url, self._timeout)
        self._loaded.add(track)
        return track

    def _fetch(self, url: str, start: int = 0, end: int | None = None) -> _Body:
        """A playlist on disk stays off the network, and one on the network stays off the disk."""
        return _LocalFile(url, start, end) if self._on_disk else Download(self._session, url, start, end)

    def _reload(self, track: _Track) -> None:
        body = self._fetch(track.url)
        track.load(_parse(body), body.url, self._timeout)

    def _open(self, url: str, _flags: int, options: dict[str, str]) -> object:
        """FFmpeg's `io_open`. What cannot be had is empty, so that FFmpeg goes on and gives up the frames it holds."""
        if url == _MASTER:
            return io.BytesIO(self._master.encode())
        name = url.removeprefix("crypto+")
        for track in self._tracks.values():
            if name == track.stand_in:
                return io.BytesIO(self._text_of(track).encode(errors="replace"))
            if name in track.resources and not self.failure:
                return self._open_resource(track, name, options)
        return io.BytesIO()

    def _text_of(self, track: _Track) -> str:
        if track not in self._loaded and not self.failure:
            try:
                self._reload(track)
            except ReadError as error:
                self.failure = error
        self._loaded.discard(track)
        return f"{track.text}\n#EXT-X-ENDLIST\n" if self.failure else track.text

    def _open_resource(self, track: _Track, name: str, options: dict[str, str]) -> object:
        resource, start = track.resources[name], track.elapsed
        if resource.sequence is not None:
            if track.was_given(resource.sequence):
                return io.BytesIO()
            if track.next_sequence is not None and resource.sequence > track.next_sequence:
                self.gaps.append((start, f"segment {track.next_sequence} left the playlist before it was read"))
            track.next_sequence, track.elapsed = resource.sequence + 1, start + resource.seconds

        def failed(error: ReadError, has_answered: bool = True) -> None:
            if resource.sequence is not None and has_answered:
                self.gaps.append((start, f"segment {resource.sequence} cannot be read ({error.cause})"))
            else:  # the other segments would fail too
                self.failure = error

        try:
            end = int(options["end_offset"]) if "end_offset" in options else None
            body = self._fetch(resource.url, int(options.get("offset", 0)), end)
            if resource.sequence is not None:
                track.last_given = name
            if "key" in options:
                return io.BytesIO(_decrypt(_read_all(body, _LARGEST_WHOLE_RESOURCE), options))
            if resource.sequence is None:
                return io.BytesIO(_read_all(body, _LARGEST_WHOLE_RESOURCE))
        except ReadError as error:
            failed(error, error.status is not None)
            return io.BytesIO()
        return _Segment(body, failed)
