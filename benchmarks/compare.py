"""Contenders side by side: each one's output is checked, and then they take turns on the timer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from benchmarks.peers import NotAvailableError, Result
from yolort.common.console import log
from yolort.core.timing import Timing, measure
from yolort.ops.reference.boxes import box_iou

Maker: TypeAlias = Callable[[], Callable[[], Any]]  # sets a contender up, and returns one call of it

_SLOW_SECONDS = 2.0  # a call that takes longer is timed once, after the call that is checked


@dataclass(frozen=True)
class Bench:
    """What every benchmark is given."""

    device: str  # "cpu" or "cuda"
    seconds: float  # for each contender
    data: Path | None  # the public test data
    scratch: Path
    models: tuple[str, ...]

    def finished(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """`call`, made to wait for the device."""

        def waited() -> Any:
            result = call()
            torch.cuda.synchronize()
            return result

        return call if self.device == "cpu" else waited


@dataclass
class Case:
    """One table of the report. A row has a timing, or says under "not_run" or "failed" why it has none."""

    title: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    table: list[list[str]] = field(default_factory=list)  # of another kind, with its heading

    @classmethod
    def not_run(cls, title: str, why: NotAvailableError) -> "Case":
        return cls(title, [{"contender": "all", "not_run": str(why)}])

    def p50(self, contender: str) -> float | None:
        return next((row.get("p50") for row in self.rows if row["contender"] == contender), None)


def compare(title: str, makers: Mapping[str, Maker], check: Callable[[Any], str | None] | None, seconds: float) -> Case:
    """`check` says what is wrong with an output. One that is wrong is not timed. Without it, the makers check."""
    log.info(title)
    rows: dict[str, dict[str, Any]] = {name: {"contender": name} for name in makers}
    calls = {}
    for name, make in makers.items():
        try:
            output = (call := make())()
            fault = check and check(output)
            start = time.perf_counter()
            call()
            took = time.perf_counter() - start
        except NotAvailableError as error:
            rows[name]["not_run"] = str(error)
            continue
        except Exception as error:  # one contender's failure must not cost the others' figures
            log.exception(name)
            fault = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if fault:
            rows[name]["failed"] = fault
        elif took > _SLOW_SECONDS:
            rows[name] |= asdict(Timing.of([took]))
        else:
            calls[name] = call
    for name, timing in measure(calls, seconds).items():
        rows[name] |= asdict(timing)
    return Case(title, list(rows.values()))


def box_fault(found: Result, wanted: Result, conf: float, share: float = 0.8) -> str | None:
    """Each side's boxes that are clear of the threshold must be among the other's, by class and with IoU over 0.7."""
    floor = max([conf, *(scores[-1] for _, scores, _ in (found, wanted) if len(scores) >= 300)]) * 1.2
    for one, other in (wanted, found), (found, wanted):
        sure = one[1] > floor
        if not sure.any():
            return "there are no boxes to compare"
        overlap = box_iou(torch.tensor(one[0][sure, None]).double(), torch.tensor(other[0][None]).double()).numpy()
        near = (overlap > 0.7) | (np.abs(one[0][sure, None] - other[0][None]).max(-1, initial=0) < 1)
        if (agree := (near & (one[2][sure, None] == other[2])).any(1)).mean() < share:
            return f"only {agree.sum()} of {len(agree)} boxes agree with the reference"
    return None


def value_fault(found: Any, wanted: torch.Tensor, tolerance: float) -> str | None:
    error = float((torch.as_tensor(found).to(wanted) - wanted).norm() / wanted.norm())
    return None if error <= tolerance else f"it is {error:.2g} off the reference"
