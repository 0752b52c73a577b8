"""From a 1080p frame to boxes on the host."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import yolort
from benchmarks import ceilings, torch_peers, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.peers import Libdarknet, NotAvailableError, OpenCvDnn, Result
from benchmarks.seeded import darknet_files
from benchmarks.tensorrt_peers import tensorrt_pipeline
from benchmarks.workloads import CONF
from yolort import Detector, Model
from yolort.core.plan import Plan, read_plan
from yolort.core.timing import measure
from yolort.evaluation import latency
from yolort.models.to_onnx import to_onnx

MAIN_MODEL, LARGE_BATCH = "yolov3-416", 32  # on a GPU only this model meets the contenders that are slow to set up
GPU_CONTENDERS = _OURS, _EAGER, _COMPILED, _NMS_LAYER, _EFFICIENT_NMS = (
    "yolort",
    "torch eager + torchvision, fp16",
    "torch.compile + torchvision, fp16",
    "TensorRT NMS layer, fp16",
    "TensorRT EfficientNMS, fp16",
)


def built(bench: Bench, model: Model | Path, **options: Any) -> Plan:
    """With every other setting at its default, so it has been verified."""
    yolort.build(bench.scratch / "engine.plan", model, device=bench.device, **options)
    return read_plan(bench.scratch / "engine.plan")


def detector_for(stack: contextlib.ExitStack, plan: Plan, **changes: Any) -> Detector:
    """A CPU plan holds fp32 weights, and takes its precision and batch as settings."""
    return stack.enter_context(Detector(replace(plan, info=replace(plan.info, **changes)), diou_beta=0))


def boxes_of(detector: Detector, frames: Any) -> Callable[[], Result]:
    def detect() -> Result:
        found = detector(frames)[-1] if isinstance(frames, list) else detector(frames)
        return found.xyxy, found.confidence, found.class_id

    return detect


def _facts(bench: Bench, model: Model, detector: Detector, frame: Any) -> dict[str, str]:
    found, precision = latency.bench(detector, frame, bench.seconds), detector.engine.precision
    stages, total = found["stages_ms"], found["latency_ms"]["p50"]
    network = stages.get("device: network") or stages["network"]
    flops, ceiling = ceilings.network_flops(model), ceilings.flops_a_second(bench, precision)
    return {
        "boxes": str(found["detections"]),
        "stages": ", ".join(f"{stage} {ms:.3f} ms" for stage, ms in stages.items()),
        "outside the network": f"{found['outside_network_ms']:.3f} ms, {found['outside_network_ms'] / total:.1%}",
        "network": f"{flops / 1e9:.2f} GFLOP, at {1e3 * flops / network / ceiling:.0%} of the {precision} ceiling "
        f"of {ceiling / 1e9:,.0f} GFLOP/s",
    }


def _throughput(bench: Bench, detectors: dict[int, Detector], frame: Any) -> dict[str, str]:
    calls = {str(size): boxes_of(detector, [frame] * size) for size, detector in detectors.items()}
    rates = (f"{size}: {1e3 * int(size) / t.p50:,.1f}" for size, t in measure(calls, bench.seconds, 3).items())
    return {"frames a second by batch": ", ".join(rates)}


def _on_cpu(bench: Bench, name: str, model: Model, stack: contextlib.ExitStack) -> Iterator[Case]:
    frame, plan, graph = workloads.frame(), workloads.cpu_plan(name, bench.data, bench.scratch), to_onnx(model)
    files = *darknet_files(model, bench.scratch), model.spec
    ours = {p: detector_for(stack, plan, precision=p) for p in dict.fromkeys([plan.info.precision, "fp32"])}

    def openvino(precision: str) -> Callable[..., Result]:
        return torch_peers.around(torch_peers.openvino(graph, model.spec, precision), model)

    peers: dict[str, Callable[[], Any]] = {
        f"OpenVINO + torchvision, {p}": functools.partial(openvino, p) for p in ours if p != "int16"
    }
    peers["ONNX Runtime + torchvision, fp32"] = lambda: torch_peers.around(torch_peers.onnx_runtime(graph), model)
    peers["OpenCV DNN, fp32"] = lambda: OpenCvDnn(*files)
    peers["torch reference, fp32"] = lambda: functools.partial(torch_peers.torch_reference, model)
    peers["Darknet, fp32"] = lambda: Libdarknet(*files)

    def call_of(peer: Callable[[], Any]) -> Callable[[], Result]:
        return functools.partial(peer(), frame, CONF)

    makers: dict[str, Maker] = {f"yolort, {p}": functools.partial(boxes_of, one, frame) for p, one in ours.items()}
    makers |= {title: functools.partial(call_of, peer) for title, peer in peers.items()}
    check = functools.partial(box_fault, wanted=torch_peers.torch_reference(model, frame, CONF), conf=CONF)
    case, default = compare(workloads.label(name), makers, check, bench.seconds), ours[plan.info.precision]
    case.facts = _facts(bench, model, default, frame)
    case.facts |= _throughput(bench, {1: default} | {n: detector_for(stack, plan, batch=n) for n in (2, 8)}, frame)
    yield case


def _device_megabytes() -> float:
    """What tensors and graphs hold. torch's peak would count the workspaces that cuDNN tries and gives back."""
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / 2**20


def _on_gpu(bench: Bench, name: str, model: Model, stack: contextlib.ExitStack) -> Iterator[Case]:
    is_main, frame = name == MAIN_MODEL, torch.from_numpy(workloads.frame()).cuda()
    plan, before = built(bench, model, batch=LARGE_BATCH if is_main else 1), _device_megabytes()
    detector = detector_for(stack, plan)
    memory = f"{_device_megabytes() - before:,.0f} MB, for batches of up to {plan.info.batch}"
    check = functools.partial(box_fault, wanted=torch_peers.torch_reference(model, workloads.frame(), CONF), conf=CONF)

    def in_torch(frames: torch.Tensor, compiled: bool) -> Callable[[], Result]:
        return functools.partial(torch_peers.torch_pipeline(model, frames, torch.float16, compiled), CONF)

    for batch in (1, LARGE_BATCH) if is_main else (1,):
        frames, ours = frame.repeat(batch, 1, 1, 1), f"{_OURS} {detector.info.backend}"
        makers: dict[str, Maker] = {
            f"{ours}, {detector.engine.precision}": functools.partial(boxes_of, detector, list(frames)),
            _EAGER: functools.partial(in_torch, frames, False),
        }
        if is_main:
            makers[_COMPILED] = functools.partial(in_torch, frames, True)
        if is_main and batch == 1:
            makers[_NMS_LAYER] = functools.partial(tensorrt_pipeline, model, frames, CONF, False)
            makers[_EFFICIENT_NMS] = functools.partial(tensorrt_pipeline, model, frames, CONF, True)
        case = compare(f"{workloads.label(name)}, batch {batch}, frames on the device", makers, check, bench.seconds)
        try:
            if batch == 1:
                from_host = measure({"host": boxes_of(detector, workloads.frame())}, bench.seconds)["host"]
                case.facts = {"from a host frame": f"{from_host.p50:.3f} ms", "device memory": memory}
                case.facts |= _facts(bench, model, detector, frame)
            else:
                case.facts = _throughput(bench, dict.fromkeys((1, 2, 8, LARGE_BATCH), detector), frame)
        finally:  # the table is reported even if a fact fails
            yield case


def run(bench: Bench) -> Iterator[Case]:
    for name in filter((workloads.SEEDED | workloads.TRAINED).__contains__, bench.models):
        try:
            model = workloads.model(name, bench.data)
        except NotAvailableError as error:
            yield Case.not_run(name, error)
            continue
        with contextlib.ExitStack() as stack:
            yield from (_on_cpu if bench.device == "cpu" else _on_gpu)(bench, name, model, stack)
