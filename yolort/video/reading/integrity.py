"""Checking a video's integrity. FFmpeg skips most corruption and truncation without an error."""

from typing import Any

_SLACK_SECONDS = 0.25
_ROUNDING_SECONDS = 0.005


class IntegrityCheck:
    """Watches one container's packets and frames go by, and remembers where they first went wrong."""

    def __init__(self, container: Any, video: Any) -> None:
        self._container, self._video = container, video
        self._formats = set(container.format.name.split(","))
        # A recording of a broadcast starts anywhere, and its packet counters jump where two are joined.
        self._broadcast = bool(self._formats & {"mpegts", "mpeg", "hls", "h264", "hevc"})
        self._started = not self._broadcast
        self._end = self._longest_gap = 0.0
        self._time = 0.0  # of the last frame
        self._last_dts: int | None = None
        self._first: str | None = None
        self._place = "at frame 0 (0.00 s)"
        self.gaps: list[tuple[float, str]] = []  # the times and causes of those known ahead of the decoder

    def admits(self, packet: Any) -> bool:
        """Whether to decode this packet, which may be of any stream."""
        if packet.pts is not None:
            self._end = max(self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != self._video.index:
            return True
        self._started = self._started or packet.is_keyframe
        if packet.dts is not None:
            if self._last_dts is not None:
                self._longest_gap = max(self._longest_gap, float((packet.dts - self._last_dts) * packet.time_base))
            self._last_dts = packet.dts
        if packet.is_corrupt and not self._broadcast:
            self.note("a frame is incomplete")
            return False
        return True

    def passed(self, index: int, time: float) -> None:
        self._time = time
        if not self.gaps or time < self.gaps[0][0] - _ROUNDING_SECONDS:
            self._place = f"after frame {index} ({time:.2f} s)"

    def note(self, cause: str) -> None:
        if self._started and not self._first:
            self._first = f"is damaged {self._place}: {cause}"

    def forget(self) -> None:
        """Decoding has begun in mid-stream, and what came before does not matter."""
        self._first = None

    def reached_stated_end(self) -> bool:
        """Whether the container states a duration, and the packets have stopped just there."""
        container = self._container
        if not container.duration:
            return False
        end = ((container.start_time or 0) + container.duration) / 1e6
        return bool(abs(self._end - end) < _SLACK_SECONDS)

    def verdict(self, size: int | None, whole: bool = True) -> str | None:
        """What was wrong, once reading is over. `size` is the source's, in bytes. `whole`: it was read to its end."""
        if self.gaps and (whole or self.gaps[0][0] <= self._time):
            more = f", and {len(self.gaps) - 1} more after it" if len(self.gaps) > 1 else ""
            return f"is damaged {self._place}: {self.gaps[0][1]}{more}"
        if whole and self._is_cut_short(size) and (not self._first or self._first.endswith("incomplete")):
            return f"is cut short {self._place}"
        return self._first

    def _is_cut_short(self, size: int | None) -> bool:
        container, video = self._container, self._video
        if "mp4" in self._formats:  # its frame count and duration also cover frames that an edit list leaves out
            entries = video.index_entries
            return bool(size and len(entries) and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > size)
        if "avi" in self._formats:
            missing = video.frames - 1 - (self._last_dts or 0)
            return bool(missing * video.time_base > self._longest_gap + _SLACK_SECONDS)
        if self._formats & {"matroska", "flv"} and container.duration:
            return bool(container.duration / 1e6 > self._end + self._longest_gap + _SLACK_SECONDS)
        return False
