"""ultralytics' exports, from a 1080p frame to boxes, at the frame's own shape."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import frames, networks, openvino_peer, runtimes, torch_peers, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.peers import NotAvailableError, Result
from yolort import _C, Detector
from yolort.backends.cpu_kernels.network import instruction_set, open_network
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.plan import Plan
from yolort.core.settings import Settings
from yolort.core.threads import usable_cores
from yolort.evaluation import latency
from yolort.graph.imported_model import ImportedModel

_CALIBRATION_PHOTOS = 24
_WIDE = 640, 384  # what ultralytics' predictor computes for a 16:9 frame


def _reference_boxes(model: ImportedModel, settings: Settings) -> Result:
    spec = model.spec
    image, geometry = reference.preprocess(as_frame(workloads.frame()), spec.size, spec.resize, spec.preprocessing)
    found = reference.nms(*reference.decode(model.reference(image, None), spec, settings), geometry, settings)
    return found[0], found[1], found[2]


def _checked(detector: Detector, frame: Any, model: ImportedModel, rect: bool = True) -> Callable[[], Any]:
    call = functools.partial(detector, frame, rect=rect)
    found: Any = call()
    wanted = _reference_boxes(model, detector.settings())
    if fault := box_fault((found.xyxy, found.confidence, found.class_id), wanted, workloads.CONF):
        raise ValueError(fault)
    return call


def _openvino(bench: Bench, model: ImportedModel, precision: str) -> runtimes.Run:
    """Up to the heads, so it does not even decode."""
    spec = model.spec
    image = reference.preprocess(as_frame(workloads.frame()), spec.size, spec.resize, spec.preprocessing)[0]
    run = runtimes.openvino(runtimes.save_for_one_image(model.graph, bench.scratch / "a.onnx"), image[None], precision)
    for found, wanted in zip(run(), model.reference(image, None), strict=True):
        if not np.linalg.norm(found[0] - wanted) < 0.1 * np.linalg.norm(wanted):
            raise ValueError("its heads are not the model's")
    return run


def _pipeline(
    bench: Bench, model: ImportedModel, precision: str, settings: Settings, int8: bool
) -> Callable[[], Result]:
    photos = workloads.photos(bench.data, _CALIBRATION_PHOTOS) if int8 else []
    call = functools.partial(openvino_peer.pipeline(model, precision, settings, photos), workloads.frame())
    if fault := box_fault(call(), _reference_boxes(model, settings), workloads.CONF, 0.6 if int8 else 0.8):
        raise ValueError(fault)
    return call


def _new_shapes(plan: Plan, instructions: str) -> str:
    """The time to get ready for each shape that the plan can meet."""
    bind = open_network(plan, instructions, usable_cores()).lanes[0]
    width, height = plan.info.spec.size
    times = []
    for side in range(plan.info.stride, min(width, height), plan.info.stride):
        for size in (width, side), (side, height):
            start = time.perf_counter()
            bind(size)
            times.append(1e3 * (time.perf_counter() - start))
    return f"median {statistics.median(times):.2f} ms and at most {max(times):.2f} ms, of {len(times)} shapes"


def _on_cpu(bench: Bench, name: str, stack: contextlib.ExitStack) -> Case:
    plan = workloads.cpu_plan(name, bench.data, bench.scratch)
    wide = workloads.imported(name, bench.data, _WIDE)
    ours = f"yolort, {plan.info.precision}"
    detector = frames.detector_for(stack, plan)
    exact = frames.detector_for(stack, plan, precision="fp32")
    square = workloads.imported(name, bench.data)
    makers: dict[str, Maker] = {
        f"{ours}, the whole call": functools.partial(_checked, detector, workloads.frame(), wide),
        "yolort, fp32, the whole call": functools.partial(_checked, exact, workloads.frame(), wide),
        f"{ours}, rect=False": functools.partial(_checked, detector, workloads.frame(), square, False),
    }
    floats = networks.fastest_openvino_float()
    peer = functools.partial(_pipeline, bench, wide, floats, detector.settings())
    makers[f"OpenVINO, {floats}, the network alone"] = functools.partial(_openvino, bench, wide, floats)
    makers[f"OpenVINO + torchvision, {floats}"] = functools.partial(peer, False)
    makers["OpenVINO + torchvision, int8"] = functools.partial(peer, True)
    case = compare(name, makers, None, bench.seconds)
    if plan.info.stride and (instructions := instruction_set(plan.info.precision)):
        case.facts["a new shape"] = _new_shapes(plan, instructions)
    return case


def _on_gpu(bench: Bench, name: str, stack: contextlib.ExitStack) -> Case:
    model = workloads.imported(name, bench.data)
    detector = frames.detector_for(stack, frames.built(bench, workloads.in_data(bench.data, workloads.IMPORTED[name])))
    places: dict[str, Any] = {
        "a device frame": torch.from_numpy(workloads.frame()).cuda(),
        "a host frame": workloads.frame(),
    }
    ours = f"yolort {detector.info.backend}, {detector.engine.precision}"
    makers: dict[str, Maker] = {
        f"{ours}, {place}": functools.partial(_checked, detector, frame, model) for place, frame in places.items()
    }

    def peer() -> Callable[[], Result]:
        call = torch_peers.compiled_export(model, places["a device frame"], detector.settings())
        if fault := box_fault(call(), _reference_boxes(model, detector.settings()), workloads.CONF):
            raise ValueError(fault)
        return call

    makers["torch.compile + torchvision, fp16, a device frame"] = peer
    case = compare(name, makers, None, bench.seconds)
    stages = latency.bench(detector, places["a device frame"], bench.seconds)["stages_ms"]
    case.facts["stages"] = ", ".join(f"{stage} {ms:.3f} ms" for stage, ms in stages.items())
    return case


def _on_each_number_of_threads(bench: Bench, name: str, stack: contextlib.ExitStack) -> Case:
    plan = workloads.cpu_plan(name, bench.data, bench.scratch)
    model = workloads.imported(name, bench.data, _WIDE)
    makers: dict[str, Maker] = {}
    for threads in sorted({usable_cores(), *(2**power for power in range(usable_cores().bit_length()))}):
        detector = stack.enter_context(Detector(plan, threads=threads))
        makers[f"yolort, {threads} threads"] = functools.partial(_checked, detector, workloads.frame(), model)
    return compare(name, makers, None, bench.seconds)


def _each_model(bench: Bench, measure: Callable[[Bench, str, contextlib.ExitStack], Case]) -> Iterator[Case]:
    for name in filter(bench.models.__contains__, workloads.ULTRALYTICS):
        try:
            with contextlib.ExitStack() as stack:
                yield measure(bench, name, stack)
        except NotAvailableError as error:
            yield Case.not_run(name, error)


def run(bench: Bench) -> Iterator[Case]:
    return _each_model(bench, _on_cpu if bench.device == "cpu" else _on_gpu)


def by_threads(bench: Bench) -> Iterator[Case]:
    return _each_model(bench, _on_each_number_of_threads) if bench.device == "cpu" else iter(())


def held_to_avx2(bench: Bench) -> Iterator[Case]:
    """Without and with VNNI. Each is in a process of its own, since OpenVINO reads its limit once."""
    names = [name for name in ("yolov8n-640", "yolo26n-640") if name in bench.models]
    command = [sys.executable, "-m", "benchmarks", "exports", "--device=cpu", f"--seconds={bench.seconds}"]
    command += ["--models", *names, f"--out={bench.scratch}", *[f"--data={bench.data}"] * bool(bench.data)]
    for limit in "avx2", "avx2_vnni":
        if bench.device != "cpu" or not names:
            continue
        if limit not in _C.instruction_sets():
            yield Case.not_run(limit, NotAvailableError("this processor lacks those instructions"))
            continue
        limits = {"YOLORT_MAX_ISA": limit, "ONEDNN_MAX_CPU_ISA": limit.upper()}
        subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | limits, check=True, capture_output=True)
        for cases in json.loads((bench.scratch / "cpu.json").read_text())["sections"].values():
            held = (Case(**case) for case in cases if case["title"] != "every case")
            yield from (replace(case, title=f"{case.title}, {limit}") for case in held)
