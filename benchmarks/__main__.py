"""Runs every benchmark that this machine can, and writes JSON, a Markdown table and a chart for each device."""

import argparse
import logging
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import (
    exports,
    frames,
    int8,
    kernels,
    larger_sizes,
    layers,
    networks,
    photos,
    startup,
    tasks,
    tiles,
    traffic,
    tree,
    whole_jobs,
    workloads,
)
from benchmarks.compare import Bench, Case
from benchmarks.report import machine, write_report
from yolort.common.console import log
from yolort.core.devices import why_no_gpu

SECTIONS = {
    "preprocess": ("Preprocess", kernels.preprocess),
    "staging": ("Staging a host frame for the GPU", kernels.staging),
    "postprocess": ("Decode and NMS", kernels.postprocess),
    "loss": ("Loss", kernels.loss),
    "network": ("The network alone, on the CPU", networks.run),
    "busy": ("The network alone, beside one busy process", networks.beside_a_busy_process),
    "layers": ("The network by layer, on yolort's CPU kernels", layers.run),
    "frames": ("1080p frame to boxes", frames.run),
    "exports": (
        "1080p frame to boxes, from ultralytics' exports: at 640x384 on a CPU, and 640x640 on a GPU",
        exports.run,
    ),
    "avx2": ("The same call, with both held to older instruction sets", exports.held_to_avx2),
    "threads": ("The same call on the CPU, by threads", exports.by_threads),
    "startup": ("A new process to its first boxes", startup.run),
    "int8": ("int8", int8.run),
    "tiles": ("Small objects in 4K frames", tiles.run),
    "tree": ("A class tree", tree.run),
    "traffic": ("Launches and bytes of one frame on a GPU, counted", traffic.run),
    # Last, since importing ultralytics changes settings of torch and OpenCV.
    "larger": ("The network alone, on the CPU: the s and m sizes", larger_sizes.run),
    "ultralytics": ("One frame to its results, against ultralytics", tasks.run),
    "jobs": ("Video files and a dataset, against ultralytics", whole_jobs.run),
    "photos": ("12-megapixel JPEG files to boxes", photos.run),
}
MODELS = (*workloads.MODELS, *workloads.LARGER)
_LIMITS = "ONEDNN_MAX_CPU_ISA", "YOLORT_MAX_ISA"  # the report's command shows those that are set


def run(bench: Bench, sections: list[str], folder: Path) -> bool:
    """Whether nothing failed. The report is written after every case, so a run that is cut short leaves one."""
    limits = [f"{name}={os.environ[name]}" for name in _LIMITS if name in os.environ]
    command = " ".join([*limits, "python -m benchmarks", *(sections if len(sections) < len(SECTIONS) else [])])
    command += f" --device {bench.device} --seconds {bench.seconds:g}"
    command += "" if bench.models == MODELS else f" --models {' '.join(bench.models)}"
    report: dict[str, Any] = {"device": bench.device, "command": command, "machine": machine(), "sections": {}}

    def add(title: str, case: Case) -> None:
        report["sections"].setdefault(title, []).append(asdict(case))
        write_report(report, folder, SECTIONS["frames"][0])

    for title, section in map(SECTIONS.__getitem__, sections):
        try:
            for case in section(bench):
                add(title, case)
        except Exception as error:  # the other sections still run
            log.exception(title)
            add(title, Case("the rest", [{"contender": "all", "failed": repr(error)[:300]}]))
    if reason := why_no_gpu():
        add(
            "On a GPU",
            Case("every case", [{"contender": name, "not_run": reason.reason} for name in frames.GPU_CONTENDERS]),
        )
    return not any("failed" in row for cases in report["sections"].values() for case in cases for row in case["rows"])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="by default the CPU, and the GPU if there is one")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, default=2.0, help="for each contender")
    parser.add_argument("--data", type=Path, default=os.environ.get("YOLORT_TEST_DATA"), help="the public test data")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("reports"))
    options = parser.parse_args(arguments)
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    if options.device == "cuda" and (reason := why_no_gpu()):
        parser.error(f"--device cuda cannot run, since {reason}.")
    passed = True
    for device in [options.device] if options.device else ["cpu"] + ["cuda"] * (not why_no_gpu()):
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(device, options.seconds, options.data, Path(scratch), tuple(options.models))
            passed &= run(bench, [name for name in SECTIONS if name in (options.sections or SECTIONS)], options.out)
        print(f"Wrote {options.out / device}.md")
    return 0 if passed else 1


if __name__ == "__main__":
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    sys.exit(main())
