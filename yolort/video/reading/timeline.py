"""The times of a source's frames."""

USUAL_RATE = 25  # frames a second, where nothing says otherwise


class Timeline:
    """A container's timestamps as seconds from the source's first frame. They never run backwards."""

    def __init__(self) -> None:
        self.offset: float | None = None
        self.last: float | None = None
        self._gap = 0.0

    def resume(self, gap: float) -> None:
        """The next frame is on a new clock, `gap` seconds after the last."""
        self.offset, self._gap = None, gap

    def place(self, stamp: float | None, interval: float) -> float:
        seconds = 0.0 if self.last is None else self.last + max(interval, self._gap)
        self._gap = 0.0
        if stamp is not None:
            if self.offset is None or stamp + self.offset < seconds - 1:  # the start, or two recordings joined
                self.offset = seconds - stamp
            elif self.last is None or stamp + self.offset >= self.last:
                seconds = stamp + self.offset
        self.last = seconds
        return seconds
