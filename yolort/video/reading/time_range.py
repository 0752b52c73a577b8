"""The time range and frame rate at which a video is sampled."""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction

from yolort.common.errors import YolortError

ROUNDING_SECONDS = 0.001  # many containers store times in whole milliseconds


@dataclass(frozen=True)
class TimeRange:
    """From `start` up to `end`, in seconds from a source's first frame, at no more than `fps` frames a second."""

    fps: float | None = None
    start: float = 0.0
    end: float | None = None

    def __post_init__(self) -> None:
        if self.fps is not None and not (isinstance(self.fps, numbers.Real) and 0 < self.fps < math.inf):
            raise YolortError(f"fps is {self.fps!r}. Use a number of frames a second above 0.")
        if not (isinstance(self.start, numbers.Real) and 0 <= self.start < math.inf):
            raise YolortError(f"start is {self.start!r}. Use a number of seconds from 0 up.")
        if self.end is not None and not (isinstance(self.end, numbers.Real) and self.end > self.start):
            raise YolortError(f"end is {self.end!r}. Use a number of seconds above start, which is {self.start}.")

    def rate(self, whole: Fraction | None) -> Fraction | None:
        """The time range's frames a second, given those of the whole video."""
        if self.fps is None or (whole and whole <= self.fps):
            return whole
        return max(Fraction(float(self.fps)).limit_denominator(1001), Fraction(1, 1001))

    def length(self, frames: int | None, rate: Fraction | None) -> int | None:
        """About how many frames the time range has, given the number and the rate of the whole video's."""
        if not frames or not rate:
            return None
        seconds = min(float(frames / rate), self.end or math.inf) - self.start
        return max(round(seconds * min(float(rate), self.fps or math.inf)), 1)


class Selector:
    """Picks a time range out of one source's frames: the first frame in each interval of 1 / fps."""

    def __init__(self, time_range: TimeRange) -> None:
        self.time_range = time_range
        self.picked = self.skipped = 0
        self.is_over = False
        self._interval = -1

    def wants(self, time: float) -> bool:
        """Give it each frame's time in turn. `is_over` is set by the first that is past the end."""
        time_range = self.time_range
        time += ROUNDING_SECONDS
        self.is_over = time_range.end is not None and time >= time_range.end
        interval = self.picked if time_range.fps is None else int((time - time_range.start) * time_range.fps)
        if self.is_over or time < time_range.start or interval <= self._interval:
            self.skipped += 1
            return False
        self._interval = interval
        self.picked += 1
        return True

    def check_reached(self, name: str, last_time: float) -> None:
        """Once a source has ended. No result at all would look like a video with nothing in it."""
        if self.picked or not self.skipped:
            return
        start = self.time_range.start
        if self.is_over:
            raise YolortError(f"{name}: has no frame from {start} to {self.time_range.end} s. Use a later end.")
        raise YolortError(f"{name}: its last frame is at {last_time:.2f} s, and start is {start}. Start earlier.")
