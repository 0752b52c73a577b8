"""The network alone, for the s and m sizes of ultralytics' detectors. ultralytics exports them, with seeded weights."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import networks, workloads
from benchmarks.compare import Bench, Case
from benchmarks.peers import NotAvailableError
from benchmarks.ultralytics_peer import import_ultralytics
from yolort import build, ops
from yolort.core.plan import read_plan
from yolort.models.importing import import_model

_HEAD_GAIN = 6  # or a head is nearly all bias, and a wrong network would pass the comparison of heads


def _normalize(norm: Any, inputs: tuple[Tensor]) -> None:
    """Scales a layer's values to about 1. If they were centred too, a random network would magnify rounding errors."""
    norm.running_var.fill_(inputs[0].square().mean())


def _export(architecture: str, file: Path) -> None:
    library = import_ultralytics(file.parent)
    with torch.random.fork_rng(devices=[]), torch.no_grad(), contextlib.ExitStack() as hooks:
        torch.manual_seed(0)
        model = library.YOLO(architecture)
        for layer in model.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(_normalize))
            elif isinstance(layer, nn.Conv2d) and layer.bias is not None:
                layer.weight.mul_(_HEAD_GAIN)
        model.model.eval()(ops.preprocess([workloads.frame()], (640, 640))[0])
    with contextlib.chdir(file.parent):
        Path(model.export(format="onnx", imgsz=640, simplify=False)).rename(file)


def run(bench: Bench) -> Iterator[Case]:
    for name in filter(bench.models.__contains__, workloads.LARGER if bench.device == "cpu" else ()):
        export = bench.scratch / f"{name}.onnx"
        try:
            _export(workloads.LARGER[name], export)
        except NotAvailableError as error:
            yield Case.not_run(name, error)
            continue
        plan = export.with_suffix(".plan")
        build(plan, export, device="cpu")
        graph = import_model(export, None, None, None, None).graph
        yield networks.against_peers(bench, name, graph, read_plan(plan))
