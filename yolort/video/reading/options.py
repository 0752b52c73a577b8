"""The options that say how a stream's sources are read."""

import math
import numbers
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from yolort.common.errors import YolortError
from yolort.core.preprocessing import Color
from yolort.core.spec import Spec
from yolort.core.threads import usable_cores
from yolort.video.reading.sources import Source
from yolort.video.reading.time_range import TimeRange


@dataclass
class ReadOptions:
    """How the sources of one stream are read, and what their readers share."""

    live: bool | None = None
    timeout: float = 10.0
    reconnect: float = math.inf
    frame_rate: float | None = None  # of iterables whose frames have no times
    time_range: TimeRange = field(default_factory=TimeRange)
    color: Color | None = None
    bits: int | None = None  # the depth of 16-bit frames that state none
    spec: Spec | None = None  # of the network, if a large photo need be decoded only for that
    gpu: int | None = None  # the one to decode on
    with_sound: bool = False
    threads: int = field(default_factory=usable_cores)  # for each decoder
    clock: Callable[[], float] = time.monotonic  # by which frames age
    stop: threading.Event = field(default_factory=threading.Event)
    working: set[Source] = field(default_factory=set)  # those that have given a frame and have not ended

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, numbers.Real) and 0 < self.timeout <= 86400):
            raise YolortError(f"timeout is {self.timeout!r}. Use a number of seconds above 0, up to a day.")
        if not (isinstance(self.reconnect, numbers.Real) and self.reconnect >= 0):
            raise YolortError(f"reconnect is {self.reconnect!r}. Use a number of seconds from 0 up.")
        rate = self.frame_rate
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < rate < math.inf):
            raise YolortError(f"frame_rate is {rate!r}. Use a number of frames a second above 0.")
