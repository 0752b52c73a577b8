"""A new process to its first boxes, and its peak memory."""

import functools
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.frames import built
from benchmarks.peers import NotAvailableError, OpenCvDnn
from benchmarks.seeded import darknet_files
from benchmarks.torch_peers import torch_reference
from benchmarks.workloads import CONF

_MODELS = "yolov3-tiny-416", "yolov3-416", "yolo-fastest-xl-320"
_YOLORT = """
from yolort import Detector
found = Detector(sys.argv[2], diou_beta=0)(frame)
boxes = found.xyxy, found.confidence, found.class_id
"""
_OPENCV = """
from pathlib import Path
from types import SimpleNamespace
from benchmarks.peers import OpenCvDnn
size = int(sys.argv[4]), int(sys.argv[5])
boxes = OpenCvDnn(Path(sys.argv[2]), Path(sys.argv[3]), SimpleNamespace(size=size))(frame, 0.25)
"""
_PROGRAM = """
import json, sys
import numpy as np
frame = np.load(sys.argv[1])
{}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([int(peak.split()[1]) / 1024, *(part.tolist() for part in boxes)]))
"""


def _case(bench: Bench, name: str) -> Case:
    model, frame, peaks = workloads.model(name, bench.data), bench.scratch / "frame.npy", {}
    np.save(frame, workloads.frame())
    files = darknet_files(model, bench.scratch)
    plan = workloads.cpu_plan(name, bench.data, bench.scratch) if bench.device == "cpu" else built(bench, model)

    def process(contender: str, body: str, *arguments: Any) -> Callable[[], Any]:
        if contender != "yolort":
            OpenCvDnn.require()

        def call() -> Any:
            command = [sys.executable, "-c", _PROGRAM.format(body), *map(str, (frame, *arguments))]
            peaks[contender], *boxes = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
            return tuple(map(np.array, boxes))

        return call

    makers: dict[str, Maker] = {
        "yolort": functools.partial(process, "yolort", _YOLORT, plan.path),
        "OpenCV DNN": functools.partial(process, "OpenCV DNN", _OPENCV, *files, *model.spec.size),
    }
    check = functools.partial(box_fault, wanted=torch_reference(model, workloads.frame(), CONF), conf=CONF)
    case = compare(workloads.label(name), makers, check, bench.seconds)
    case.facts["peak host memory"] = ", ".join(f"{contender} {peak:,.0f} MB" for contender, peak in peaks.items())
    return case


def run(bench: Bench) -> Iterator[Case]:
    for name in filter(bench.models.__contains__, _MODELS):
        try:
            yield _case(bench, name)
        except NotAvailableError as error:
            yield Case.not_run(name, error)
