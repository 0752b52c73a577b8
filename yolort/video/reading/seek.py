"""Getting to a time in a video without decoding what comes before it, while still counting those frames.

An MP4's index lists every frame, so one seek is enough. Other containers are read through, which is far quicker than
decoding them. In both cases a frame keeps the number that it has when the video is decoded from its start.
"""

import itertools
from collections.abc import Iterator
from typing import Any

PASSED = object()  # stands for packets that were passed over, so that their reader can be stopped meanwhile
_EARLY_SECONDS = 1  # FFmpeg seeks by the order of decoding, and the sound may lie before its frames in the file
_MOST_HELD_BYTES = 2**28  # of packets since a keyframe; beyond this, decoding begins there


class Seek:
    """One jump. Times are in the video stream's own time base.

    Args:
        first: the time of the video's first frame.
        target: decoding is to begin at the last keyframe that is not after this.
    """

    def __init__(self, video: Any, first: int, target: int) -> None:
        self._video, self._first, self._target = video, first, target
        self._keyframe = first  # the time of the one at which decoding begins
        self._passed = 0  # the frames that the decoder never gets
        self._given: list[int] = []  # the times of those that it has got
        self.arrived = False

    def by_index(self, container: Any) -> Iterator[Any]:
        """Seek in an MP4. Gives its packets from a keyframe somewhat before the target."""
        video = self._video
        for time in max(self._target - int(_EARLY_SECONDS / video.time_base), self._first), self._first:
            container.seek(time, stream=video)
            packets, read = container.demux(), []
            for packet in packets:
                read.append(packet)
                if self._is_frame(packet):
                    break
            if not read or not self._is_frame(read[-1]) or read[-1].pts <= self._target:
                break
        if read and self._is_frame(landed := read[-1]):
            entries = video.index_entries
            # An edit list may show the same data more than once.
            here = [k for k in range(len(entries)) if entries[k].pos == landed.pos]
            position = min(here, key=lambda k: abs(entries[k].timestamp - landed.dts), default=0)
            self._passed = sum(entries[k].size > 0 and not entries[k].is_discard for k in range(position))
            self._keyframe = max(landed.pts, self._first)
        return itertools.chain(read, packets)

    def from_keyframe(self, packets: Iterator[Any]) -> Iterator[Any]:
        """The packets of all streams from the last keyframe before the target. Before them come `PASSED`s."""
        held: list[Any] = []
        size, last_dts = 0, None
        for packet in packets:
            if not self._is_frame(packet):
                held.append(packet)
                continue
            dts = packet.pts if packet.dts is None else packet.dts
            # Where time runs backwards, two recordings were joined, and only decoding gives the frames' times.
            is_lost = dts is None or (last_dts is not None and dts < last_dts) or size > _MOST_HELD_BYTES
            if is_lost or dts > self._target:
                held.append(packet)
                break
            if packet.is_keyframe and packet.pts is not None and self._keyframe < packet.pts <= self._target:
                self._passed += sum(map(self._is_shown, held))
                held, size, self._keyframe = [], 0, packet.pts
                yield PASSED
            held.append(packet)
            size, last_dts = size + packet.size, packet.dts
        for packet in itertools.chain(held, packets):
            if not self.arrived and self._is_shown(packet):
                self._given.append(self._keyframe if packet.pts is None else packet.pts)
            yield packet

    def _is_frame(self, packet: Any) -> bool:
        return bool(packet.size and packet.stream.index == self._video.index)

    def _is_shown(self, packet: Any) -> bool:
        """A broadcast's first packets may refer to frames that were not recorded, and an edit list hides others."""
        return self._is_frame(packet) and not packet.is_discard and (packet.pts is None or packet.pts >= self._first)

    def number_of(self, decoded: Any) -> int | None:
        """For the first frames decoded: None if the frame may refer to one that was passed over, else its number."""
        time = self._keyframe if decoded.pts is None else decoded.pts
        if time < self._keyframe:
            return None
        self.arrived = True
        return self._passed + sum(given < time for given in self._given)
