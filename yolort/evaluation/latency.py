"""A plan's latency and throughput on this machine."""

import functools
import resource
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from yolort.core.frame import as_frame
from yolort.core.timing import measure
from yolort.detector import Detector


def peak_memory_mb() -> float:
    """The most host memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def bench(detector: Detector, image: Any, seconds: float = 3.0) -> dict[str, Any]:
    """Latency from frame to boxes, its split by stage, and frames a second by batch size."""
    frame, settings = as_frame(image), detector.settings()
    splits: list[dict[str, float]] = []
    totals = []

    def one() -> None:
        splits.append({})
        start = time.perf_counter()
        detector.detect([frame], settings, splits[-1])
        totals.append(time.perf_counter() - start)

    timing = measure({"one": one}, seconds)["one"]
    stages = {stage: 1e3 * float(np.median([split[stage] for split in splits])) for stage in splits[0]}
    if time_kernels := getattr(detector.engine, "time_kernels", None):
        stages |= time_kernels(frame, settings)
    network = [1e3 * split["network"] for split in splits] if "network" in splits[0] else stages["device: network"]
    batch = detector.info.batch
    sizes = sorted({size for size in (2, 4, 8, 32) if size <= max(batch, 4)} | {batch} - {1})
    batches = measure({str(size): functools.partial(detector, [frame] * size) for size in sizes}, seconds / 3, 2)
    return {
        "frame": list(frame.size),
        "detections": len(detector(frame)),
        "latency_ms": asdict(timing),
        "stages_ms": stages,
        "outside_network_ms": float(np.median(1e3 * np.array(totals) - network)),
        "frames_per_second": {"1": 1e3 / timing.p50} | {size: 1e3 * int(size) / t.p50 for size, t in batches.items()},
        "peak_memory_mb": peak_memory_mb(),
    }
