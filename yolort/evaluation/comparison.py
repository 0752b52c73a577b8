"""Several models' accuracy and speed on one dataset."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from yolort.common.files import StrPath
from yolort.core.frame import Frame
from yolort.core.timing import measure
from yolort.data.dataset import open_dataset
from yolort.detector import Detector
from yolort.evaluation.evaluate import decoded, evaluate

_TIMED_IMAGES = 8
_SECONDS = 1.0  # for each model


def compare_models(
    models: Sequence[StrPath],
    data: StrPath,
    split: str | None,
    *,
    device: str | None,
    tile: bool,
    rect: bool,
    bits: int | None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Each model's report from `evaluate`, with its "latency_ms". The models take turns on the timer."""
    with contextlib.ExitStack() as stack:
        detectors = [
            stack.enter_context(Detector(model, device=device, tile=tile, rect=rect, bits=bits)) for model in models
        ]
        reports = [evaluate(detector, data, split, **options) for detector in detectors]
        dataset = open_dataset(data, detectors[0].spec.extra)
        images = itertools.islice(decoded(dataset.read(dataset.validation_split).samples, [], bits), _TIMED_IMAGES)
        frames = [Frame("rgb", (rgb,)) for _, rgb in images]
        calls = {
            str(at): functools.partial(_detect_next, one, itertools.cycle(frames)) for at, one in enumerate(detectors)
        }
        timings = measure(calls, _SECONDS, least=len(frames)).values()
        return [
            {
                "model": str(model),
                "latency_ms": timing.p50,
                "runs_on": f"{detector.engine.executor}, {detector.engine.precision}",
            }
            | report
            for model, detector, timing, report in zip(models, detectors, timings, reports, strict=True)
        ]


def _detect_next(detector: Detector, frames: Iterator[Frame]) -> None:
    detector(next(frames))
