"""`yolort bench`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from yolort.cli.common import DeviceOption, JsonOption, PlanOrModelArgument, check_json_file, report, table


def command(
    plan: PlanOrModelArgument,
    image: Annotated[Path | None, typer.Option(help="The frame.", show_default="a built-in photo at 1080p")] = None,
    conf: Annotated[float, typer.Option(help="The score that a detection must pass.")] = 0.25,
    seconds: Annotated[float, typer.Option(min=0.01, max=3600, help="How long to time single frames.")] = 3.0,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Time a plan on this machine, from frame to boxes."""
    from yolort.compiler.cache import plan_for
    from yolort.core.frame import as_frame
    from yolort.detector import Detector
    from yolort.evaluation.latency import bench
    from yolort.images import sample_frame

    check_json_file(json_file, plan, f"{plan}.json", image)
    frame = as_frame(image or sample_frame())
    built = plan_for(plan, device)
    start = time.perf_counter()
    with Detector(built, conf=conf, device=device) as detector:
        detector(frame)
        loaded = time.perf_counter() - start
        result = bench(detector, frame, seconds)
        result.update(load_to_first_boxes_s=loaded, backend=detector.info.backend, precision=detector.engine.precision)
        result["executor"] = detector.engine.executor
    latency = result["latency_ms"]
    rows = [
        ("plan", f"{plan} ({result['backend']}, {result['precision']})"),
        ("network runs on", result["executor"]),
        ("frame", "{}x{}, {} detections".format(*frame.size, result["detections"])),
        ("frame to boxes", "p50 {p50:.2f} ms, p90 {p90:.2f} ms, p99 {p99:.2f} ms, of {runs} runs".format(**latency)),
        *((f"  {stage}", f"{ms:.3f} ms") for stage, ms in result["stages_ms"].items()),
        ("outside the network", f"{result['outside_network_ms']:.3f} ms"),
        *((f"batch {size}", f"{rate:.1f} frames a second") for size, rate in result["frames_per_second"].items()),
        ("load to first boxes", f"{loaded:.2f} s"),
        ("peak host memory", f"{result['peak_memory_mb']:.0f} MB"),
    ]
    report(json_file, result, table(rows))
