"""Each layer's time on yolort's CPU kernels, beside the time that its arithmetic and its weights alone would take."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import ceilings, networks, workloads
from benchmarks.compare import Bench, Case
from yolort import _C
from yolort.backends.native import network as native
from yolort.core.plan import Plan
from yolort.core.threads import thread_count
from yolort.core.timing import measure

_ROWS = 12  # the slowest kinds of layer


def _demands(operation: dict[str, Any], method: str, element_bytes: int) -> tuple[float, float]:
    """Operations, with one of float32 as two of 16 bits where it is as slow; and the bytes of weights."""
    pixels = operation["output"]["rows"] * operation["output"]["columns"] * (4 if operation.get("pool") else 1)
    dense, depthwise = (operation[name]["weights"][1] if name in operation else 0 for name in ("filter", "depthwise"))
    if method.startswith("Winograd"):
        side = int(method[-1])
        dense, pixels = dense * (side + 2) ** 2 / 9, pixels / side**2
    return 2 * pixels * (dense + depthwise * 4 / element_bytes), element_bytes * dense + 4 * depthwise


def _title(operation: dict[str, Any], method: str) -> str:
    stride = (operation.get("depthwise") or operation.get("filter") or {}).get("window", {}).get("stride", 1)
    shape = "{channels} at {columns}x{rows}".format(**operation["output"])
    return f"{method}{', stride 2' * (stride == 2)}: {operation['input']['channels']} to {shape}"


def _case(bench: Bench, name: str, plan: Plan, instructions: str) -> Case:
    network, image = native.pack(plan, instructions, thread_count(None)), networks.input_for(plan).ravel()
    runner, runs = _C.Runner(network, thread_count(None)), []
    heads = [np.empty(np.prod(shape), np.float32) for shape in plan.info.head_shapes]
    measure({"all": lambda: runs.append(runner.run(image, heads, timed=True))}, bench.seconds)
    speeds = (
        ceilings.flops_a_second(bench, "bf16" if network.element_bytes == 2 else "fp32"),
        ceilings.bytes_a_second(bench),
    )
    kinds: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(4))
    for operation, method, seconds in zip(plan.program["operations"], network.methods, np.median(runs, 0), strict=True):
        demands = np.array(_demands(operation, method, network.element_bytes))
        kinds[_title(operation, method)] += 1, 1e3 * seconds, *(1e3 * demands / speeds)
    ranked = sorted(kinds.items(), key=lambda item: -item[1][1])
    rest = sum((figures for _, figures in ranked[_ROWS:]), np.zeros(4))
    rows = [*ranked[:_ROWS], ("the others", rest), ("all", sum(kinds.values(), np.zeros(4)))]
    table = [["layers", "count", "ms", "arithmetic alone", "reading the weights alone"]]
    table += [[title, f"{count:.0f}", *(f"{ms:.3f}" for ms in times)] for title, (count, *times) in rows]
    facts = {"ceilings": f"{speeds[0] / 1e9:,.0f} GFLOP/s in torch, and {speeds[1] / 1e9:.0f} GB/s in a copy"}
    return Case(workloads.label(name), facts=facts, table=table)


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (*networks.MAIN_MODELS, "yolov3-tiny-416", "yolo-fastest-xl-320")):
        if not isinstance(one, Case) and one[1].program and (instructions := native.instruction_set()):
            yield _case(bench, *one, instructions)
