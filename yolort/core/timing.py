"""The one timer, for builds, `yolort bench`, the demo and the benchmarks."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

_TURN_SECONDS = 0.25
_SETTLE_SECONDS = 0.02


@dataclass(frozen=True)
class Timing:
    """Milliseconds a call."""

    p50: float
    p90: float
    p99: float
    runs: int

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        p50, p90, p99 = (np.percentile(seconds, (50, 90, 99)) * 1e3).tolist()
        return cls(p50, p90, p99, len(seconds))


def measure(contenders: Mapping[str, Callable[[], object]], seconds: float = 3.0, least: int = 5) -> dict[str, Timing]:
    """Time each contender for about `seconds`, and at least `least` calls. A call must wait for its own result.

    They take short turns, so that a machine's changing speed falls on all alike. Each turn starts with calls that
    are not timed, while the last contender's threads stop spinning.
    """
    for call in contenders.values():
        call()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    while pending := [name for name, taken in times.items() if sum(taken) < seconds or len(taken) < least]:
        for name in pending:
            call, settled = contenders[name], time.perf_counter() + _SETTLE_SECONDS
            if times[name] and times[name][-1] > _TURN_SECONDS:
                time.sleep(_SETTLE_SECONDS)
            while time.perf_counter() < settled:
                call()
            end = time.perf_counter() + min(_TURN_SECONDS, seconds)
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: Timing.of(taken) for name, taken in times.items()}
