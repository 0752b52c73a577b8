"""Ending an FFmpeg call that waits on a silent socket.

PyAV has no call for this. It does have FFmpeg ask, ten times a second, whether the timeout has passed, and it answers
from the clock in its own module. That module gets a clock which leaps ahead in a reader that has been told to stop,
and is the true one in every other thread. With a PyAV that keeps time another way, the call ends at its timeout.
"""

import importlib
import threading
import time
from typing import Any

_LEAP_SECONDS = 1e6
_reader = threading.local()


class _Clock:
    def monotonic(self) -> float:
        if not hasattr(_reader, "stop") or not _reader.stop.is_set():
            return time.monotonic()
        _reader.leaps += 1
        return float(time.monotonic() + _reader.leaps * _LEAP_SECONDS)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


def interrupt_on(stop: threading.Event) -> None:
    """From now on, this thread's FFmpeg calls time out as soon as `stop` is set."""
    _reader.stop, _reader.leaps = stop, 0
    core: Any = importlib.import_module("av.container.core")
    if getattr(core, "time", None) is time:
        core.time = _Clock()
