"""What a stream yields."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.video.sources import Source


class TimedFrame(NamedTuple):
    """A frame on its way to the detector."""

    source: Source
    index: int  # type: ignore[assignment]
    time: float
    pixels: Frame
    arrived: float  # by `Reading.clock`


class End(NamedTuple):
    """Follows a source's last frame."""

    source: Source
    error: BaseException | None


@dataclass(frozen=True, eq=False)
class Result:
    """One frame of one source, with what was found in it.

    Attributes:
        source: its path, or its URL without secrets.
        index: the frame's number in its source, from 0. A live source skips the numbers of the frames it drops.
        time: seconds from the source's first frame.
        dropped: how many frames this source has dropped so far.
        age: seconds from when the frame was decoded to when it was handed out.
        pixels: the frame as it was decoded, in host or device memory. Any detector takes it.
    """

    source: str
    index: int
    time: float
    detections: Detections
    dropped: int
    age: float
    pixels: Frame = field(repr=False)
    origin: Source = field(repr=False)

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """Height x width x 3 BGR, made on first use. It is the caller's to keep and to draw on."""
        return self.pixels.bgr()

    def to_json(self) -> dict[str, Any]:
        line = {"source": self.source, "frame": self.index, "time": round(self.time, 6)}
        return (
            line | ({"dropped": self.dropped} if self.origin.live else {}) | {"detections": self.detections.to_json()}
        )
