"""The network alone on the CPU, at batch 1: against other runtimes, and beside a busy process."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import runtimes, workloads
from benchmarks.compare import Bench, Case, Maker, compare
from benchmarks.peers import NotAvailableError
from yolort import ops
from yolort.backends.cpu import CpuBackend
from yolort.backends.openvino.network import native_precisions
from yolort.core.plan import Plan
from yolort.core.threads import thread_count
from yolort.core.timing import measure

MAIN_MODELS = "yolov3-416", "yolov8n-640"  # only these meet the slower runtimes
_MOST_ERROR = 0.1  # bf16 alone moves YOLOX-Nano by half of this
_LIMITS_WITHOUT_BF16 = "SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"


def input_for(plan: Plan) -> np.ndarray:
    spec = plan.info.spec
    return ops.preprocess([workloads.frame()], spec.size, spec.resize, spec.preprocessing)[0].numpy()


def _ours(plan: Plan, precision: str) -> runtimes.Run:
    plan = replace(plan, info=replace(plan.info, precision=precision))
    bound = CpuBackend().open_network(plan, thread_count(None)).lanes[0](plan.info.spec.size)
    bound.input[:] = input_for(plan)
    return lambda: (bound.run(), bound.heads)[1]


def fastest_openvino_float() -> str:
    """OpenVINO states the processor's precisions, whatever oneDNN is held to."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    return "bf16" if "bf16" in native_precisions() and limit not in _LIMITS_WITHOUT_BF16 else "fp32"


def against_peers(bench: Bench, name: str, graph: onnx.ModelProto, plan: Plan) -> Case:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        return _case(bench, name, plan, runtimes.save_for_one_image(graph, Path(folder, "network.onnx")))


def _case(bench: Bench, name: str, plan: Plan, file: Path) -> Case:
    image = input_for(plan)
    default = plan.info.precision
    wanted = [head.copy() for head in runtimes.openvino(file, image, "fp32")()]
    fastest = fastest_openvino_float()
    makers: dict[str, Maker] = {f"yolort, {p}": functools.partial(_ours, plan, p) for p in (default, "fp32")}
    makers |= {f"OpenVINO, {p}": functools.partial(runtimes.openvino, file, image, p) for p in (fastest, "fp32")}
    if name in MAIN_MODELS and "YOLORT_MAX_ISA" not in os.environ:  # the others cannot be held to an instruction set
        makers |= {f"ncnn, {p}": functools.partial(runtimes.ncnn, file, image, p) for p in (fastest, "fp32")}
        makers["ONNX Runtime, fp32"] = functools.partial(runtimes.onnx_runtime, file, image)
        makers["MNN, fp32"] = functools.partial(runtimes.mnn, file, image)
    errors: dict[str, float] = {}

    def checked(contender: str) -> Any:
        run = makers[contender]()
        heads = [
            head.joined(found if isinstance(found, dict) else np.array(found, ndmin=4))
            for head, found in zip(plan.info.spec.heads, run(), strict=True)
        ]
        pairs = zip(heads, wanted, strict=True)
        errors[contender] = max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
        if not errors[contender] <= _MOST_ERROR:
            raise ValueError(f"a head is {errors[contender]:.2g} off the reference")
        return run

    case = compare(workloads.label(name), {one: functools.partial(checked, one) for one in makers}, None, bench.seconds)
    case.facts["yolort runs it on"] = "its own kernels" if plan.network else "OpenVINO"
    del errors["OpenVINO, fp32"]
    case.facts["worst head's relative error, from OpenVINO's fp32"] = "; ".join(
        f"{k} {v:.1e}" for k, v in errors.items()
    )
    return case


def plans(bench: Bench, names: tuple[str, ...]) -> Iterator[tuple[str, Plan] | Case]:
    for name in filter(bench.models.__contains__, names if bench.device == "cpu" else ()):
        try:
            yield name, workloads.cpu_plan(name, bench.data, bench.scratch)
        except NotAvailableError as error:
            yield Case.not_run(name, error)


def run(bench: Bench) -> Iterator[Case]:
    for one in plans(bench, workloads.MODELS):
        if isinstance(one, Case):
            yield one
        else:
            name, plan = one
            yield against_peers(bench, name, workloads.imported(name, bench.data).graph, plan)


def beside_a_busy_process(bench: Bench) -> Iterator[Case]:
    for one in plans(bench, (*MAIN_MODELS, "yolo-fastest-xl-320")):
        if isinstance(one, Case):
            continue
        call = {"yolort": _ours(one[1], one[1].info.precision)}
        idle = measure(call, bench.seconds)["yolort"]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = measure(call, bench.seconds)["yolort"]
            finally:
                other.kill()
        rows = [{"contender": title, **vars(timing)} for title, timing in (("idle", idle), ("beside it", busy))]
        yield Case(workloads.label(one[0]), rows)
