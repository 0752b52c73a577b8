"""What a stream yields."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.photo import full_size, in_full
from yolort.video.reading.sources import Source


@dataclass(frozen=True, eq=False)
class Result:
    """One frame of one source, with what was found in it.

    Attributes:
        source: its path, or its URL without secrets.
        index: the frame's number in its source, from 0. A live source skips the numbers of the frames it drops.
        time: seconds from the source's first frame.
        dropped: how many frames this source has dropped so far, to stay current.
        age: seconds from when the frame was decoded to when it was handed out.
    """

    source: str
    index: int
    time: float
    detections: Detections
    dropped: int
    age: float
    _detected: Frame = field(repr=False)
    origin: Source = field(repr=False)

    @functools.cached_property
    def pixels(self) -> Frame:
        """The frame as its decoder gives it, in host or device memory. Any detector takes it."""
        return in_full(self._detected)

    @property
    def size(self) -> tuple[int, int]:
        """The frame's width and height."""
        return full_size(self._detected)

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """Height x width x 3 BGR, made on first use. It is the caller's to keep and to draw on."""
        return self.pixels.bgr()

    def _place(self) -> dict[str, Any]:
        return {"source": self.source, "frame": self.index, "time": round(self.time, 6)}

    def to_json(self) -> dict[str, Any]:
        """The frame's line of JSON."""
        line = self._place()
        line["width"], line["height"] = self.size
        if self.origin.live:
            line["dropped"] = self.dropped
        return line | {"detections": self.detections.to_json()}

    def to_records(self) -> list[dict[str, Any]]:
        """The frame's rows of the CSV: `Detections.to_records`, with the source, the frame's number and its time."""
        return [self._place() | record for record in self.detections.to_records()]
