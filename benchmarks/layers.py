"""Each layer's time on yolort's CPU kernels, beside the time that its arithmetic and its weights alone would take."""

import collections
from collections.abc import Iterator

import numpy as np

from benchmarks import ceilings, networks, workloads
from benchmarks.compare import Bench, Case
from yolort import _C
from yolort.backends.cpu_kernels.fusion import FusedConvolution
from yolort.backends.cpu_kernels.network import instruction_set, pack
from yolort.backends.views import Step
from yolort.core.network.operations import Attention
from yolort.core.plan import Plan
from yolort.core.threads import thread_count
from yolort.core.timing import measure

_ROWS = 12  # the slowest kinds of layer


def _weights(step: Step) -> tuple[int, int]:
    """The numbers of dense and of depthwise weights."""
    if not isinstance(step.operation, FusedConvolution):
        return 0, 0
    dense, depthwise = (one.weights.size if one else 0 for one in (step.operation.dense, step.operation.depthwise))
    return dense, depthwise


def _demands(step: Step, pixels: float, method: str, element_bytes: int) -> tuple[float, float]:
    """Operations, with one of float32 as two of 16 bits where it is as slow; and the bytes of weights."""
    if isinstance(step.operation, Attention):
        return 4 / element_bytes * 2 * pixels**2 / step.operation.areas * sum(
            one.channels for one in step.inputs[1:]
        ), 0
    dense: float
    dense, depthwise = _weights(step)
    pixels *= 4 if getattr(step.operation, "pool", False) else 1
    if isinstance(step.operation, FusedConvolution) and step.operation.dense and method.startswith("Winograd"):
        side = int(method[-1])
        inputs = (side - 1) * step.operation.dense.window.stride + 3  # along one side of a tile
        dense *= (side + 2) ** 2 / 9
        pixels *= (inputs / (side + 2) / side) ** 2  # with stride 2, some weights serve several inputs
    return 2 * pixels * (dense + depthwise * 4 / element_bytes), element_bytes * dense + 4 * depthwise


def _title(step: Step, rows: int, columns: int, method: str) -> str:
    first = isinstance(step.operation, FusedConvolution) and (step.operation.depthwise or step.operation.dense)
    stride = ", stride 2" if first and first.window.stride == 2 else ""
    return f"{method}{stride}: {step.inputs[0].channels} to {step.output.channels} at {columns}x{rows}"


def _case(bench: Bench, name: str, plan: Plan, instructions: str) -> Case:
    packed = pack(plan, instructions, thread_count(None))
    network = packed.kernels
    memory, shapes = packed.plan(plan.info.spec.size)
    image = networks.input_for(plan).ravel()
    runner = _C.Runner(memory, thread_count(None))
    heads = [np.empty(np.prod(shapes[buffer]), np.float32) for buffer in packed.outputs]
    runs = []
    measure({"all": lambda: runs.append(runner.run(memory, image, heads, timed=True))}, bench.seconds)
    speeds = (
        ceilings.flops_a_second(bench, "bf16" if network.element_bytes == 2 else "fp32"),
        ceilings.bytes_a_second(bench),
    )
    kinds: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(4))
    for step, method, seconds in zip(packed.steps, network.methods, np.median(runs, 0), strict=True):
        _, height, width = shapes[step.output.buffer]
        demands = np.array(_demands(step, height * width, method, network.element_bytes))
        kinds[_title(step, height, width, method)] += 1, 1e3 * seconds, *(1e3 * demands / speeds)
    ranked = sorted(kinds.items(), key=lambda item: -item[1][1])
    rest = sum((figures for _, figures in ranked[_ROWS:]), np.zeros(4))
    rows = [*ranked[:_ROWS], ("the others", rest), ("all", sum(kinds.values(), np.zeros(4)))]
    table = [["layers", "count", "ms", "arithmetic alone", "reading the weights alone"]]
    table += [[title, f"{count:.0f}", *(f"{ms:.3f}" for ms in times)] for title, (count, *times) in rows]
    facts = {"ceilings": f"{speeds[0] / 1e9:,.0f} GFLOP/s in torch, and {speeds[1] / 1e9:.0f} GB/s in a copy"}
    return Case(workloads.label(name), facts=facts, table=table)


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (*networks.MAIN_MODELS, "yolo26n-640", "yolov3-tiny-416", "yolo-fastest-xl-320")):
        if not isinstance(one, Case) and one[1].network and (instructions := instruction_set(one[1].info.precision)):
            yield _case(bench, *one, instructions)
