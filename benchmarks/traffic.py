"""What one frame asks of a GPU on the cuda backend. It is counted, not timed, so it needs none."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

import yolort
from benchmarks import workloads
from benchmarks.compare import Bench, Case
from yolort import _C
from yolort.backends.cudnn import CudnnNetwork
from yolort.core.plan import read_plan
from yolort.graph.in_torch.operators import OPERATORS
from yolort.graph.in_torch.windows import convolve
from yolort.ops.device import KernelDevice

_HALF = 2  # bytes


@torch.no_grad()
def run(bench: Bench) -> Iterator[Case]:
    model, frame = workloads.model("yolov3-416", None), workloads.frame()
    yolort.build(bench.scratch / "engine.plan", model, backend="cuda", precision="fp32")
    plan, (width, height) = read_plan(bench.scratch / "engine.plan"), model.spec.size
    calls: collections.Counter[str] = collections.Counter()
    moved: collections.Counter[str] = collections.Counter()

    def count(step: str, *tensors: Any, besides: int = 0) -> None:
        calls[step] += 1
        moved[step] += besides + _HALF * sum(tensor.numel() for tensor in tensors if isinstance(tensor, Tensor))

    def fused(attributes: Mapping[str, Any], x: Tensor, weight: Tensor, bias: Tensor, residual: Any) -> Tensor:
        count("convolution", x, weight, y := convolve(attributes, x, weight))
        count("epilogue", y, bias, residual, y)
        return y

    def plain(kind: str, attributes: Mapping[str, Any], *inputs: Any) -> Tensor:
        count(kind.lower(), *inputs, output := OPERATORS[kind](attributes, *inputs))
        return output

    images = torch.zeros(1, _C.INTERLEAVED_CHANNELS, height, width)
    count("preprocess", images, besides=2 * height * frame[0].nbytes)
    operators = {kind: functools.partial(plain, kind) for kind in OPERATORS}
    CudnnNetwork(plan, KernelDevice("cpu")).program.run(images, operators | {"Fused": fused})
    boxes, rows = model.spec.head_fields().box_count(plan.info.head_shapes), plan.info.max_det
    count("decode, with no candidates", besides=(_HALF + 4) * boxes)
    count("NMS, with no candidates", besides=4 * boxes + 24 * rows)
    facts = {step: f"{calls[step]} x, {moved[step] / 1e6:.2f} MB" for step in calls}
    yield Case("yolov3-416, fp16, 1080p", [], facts | {"in all": f"{calls.total()} x, {moved.total() / 1e6:.0f} MB"})
