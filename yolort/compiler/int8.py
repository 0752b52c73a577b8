"""An int8 plan that keeps both AP and AP50 within a budget."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import onnx
import torch

from yolort import _C, ops
from yolort.backends.backend import Choice
from yolort.backends.table import open_engine, why_it_cannot_run
from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import StrPath
from yolort.compiler.accuracy_check import AccuracyCheck, Detect, Scores
from yolort.compiler.record import describe_int8
from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.plan import Plan
from yolort.core.postprocess import Boxes, HostMemory, Postprocess, Thresholds
from yolort.core.spec import Spec
from yolort.core.timing import measure
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.quantiser import QuantisationConfig, Quantiser
from yolort.graph.support import check_supported
from yolort.metrics.average_precision import CONF, scoring_iou

_SENSITIVITY_IMAGES = 6
_WORTH_IT = 1.1  # the speed-up below which int8 is said to be no faster
_TARGETS = 1, 1 / 2, 1 / 4, 0  # shares of the budget: the next is tried where a choice fails on all held-back images
Scoring: TypeAlias = Callable[[Detect], dict[str, Scores]]


def _in_torch(graph: onnx.ModelProto, spec: Spec, settings: ops.Settings, device: str) -> Detect:
    """The graph's arithmetic, Q/DQ included, with no engine built."""
    interpreter = TorchInterpreter(graph, device)

    def detect(frame: Frame) -> Detections:
        images, geometry = ops.preprocess([frame], spec.size, spec.resize, spec.preprocessing)
        with torch.no_grad():
            outputs = [output.float().numpy(force=True) for output in interpreter.run(images.to(device))]
        kernels = _C.Cpu(1)
        boxes = Boxes.allocate(1, settings.max_det, spec.extra, HostMemory())
        postprocess = Postprocess(spec, [output.shape for output in outputs], 1, HostMemory())
        postprocess.run(kernels, outputs, Thresholds.of(settings, spec, 1, HostMemory()), geometry.numpy(), boxes)
        return boxes.host_detections(kernels, spec, frame.size)

    return detect


def _fewest(too_few: int, enough: int, suffices: Callable[[int], bool]) -> int:
    """By bisection. `enough` is taken to suffice, and is not tried."""
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if suffices(middle) else (middle, enough)
    return enough


def _figures(in_float: Scores, in_int8: Scores) -> dict[str, float]:
    return {"float": in_float["ap50"], "int8": in_int8["ap50"], "float_ap": in_float["ap"], "int8_ap": in_int8["ap"]}


def build_int8(
    usual: Plan, graph: onnx.ModelProto, choice: Choice, data: StrPath, budget: float, bits: int | None = None
) -> tuple[Plan, dict[str, Any]]:
    """The plan, and what was measured. The most sensitive layers stay in float, as few as meet the budget.

    Args:
        usual: the float plan of the same graph, which int8's speed is compared with.
    """
    check_supported(graph, "int8 calibration")
    path, spec, backend, device = usual.path, usual.info.spec, choice.backend, choice.device
    runs_here = not why_it_cannot_run(usual, device if choice.gpu else None)
    settings = ops.Settings(CONF, scoring_iou(spec), min(ops.Settings.max_det, usual.info.max_det), rect=False)
    check = AccuracyCheck(data, spec, bits)

    def compiled(model: onnx.ModelProto, precision: str) -> Plan:
        return backend.compile(
            path, model, replace(usual.info, precision=precision, plugins=False, nms_indices=False), choice.gpu
        )

    def on_engine(plan: Plan, score: Scoring) -> dict[str, Scores]:
        with contextlib.closing(open_engine(plan, device)) as engine:
            return score(lambda frame: engine.detect([frame], settings)[0])

    def assess(model: onnx.ModelProto, precision: str, score: Scoring) -> dict[str, Scores]:
        """TensorRT takes minutes to build, so its candidates are tried in torch and only the chosen one is built."""
        if backend.compiles_quickly:
            return on_engine(compiled(model, precision), score)
        return score(_in_torch(model, spec, settings, device))

    def calibrated(frames: Iterable[Frame]) -> Quantiser:
        result = Quantiser(graph, QuantisationConfig(backend.symmetric_int8, backend.largest_int8_weight), device)
        result.calibrate(ops.preprocess([frame], spec.size, spec.resize, spec.preprocessing)[0] for frame in frames)
        return result

    first = check.read(check.for_ranges[0])
    if backend.compiles_quickly:  # the search takes minutes, so say first if it is not worth them
        rough = calibrated([first])
        _speed_up(compiled(rough.quantised(rough.layers), "int8"), usual, first, device, "With every layer quantised, ")
    baseline = assess(graph, "fp32", check.baseline)
    with progress() as bar:
        quantiser = calibrated(map(check.read, bar.track(check.for_ranges, description="finding ranges")))
    total = len(quantiser.layers)

    @functools.cache
    def by_sensitivity() -> list[str]:
        frames = [check.read(path) for path in check.for_ranges[:_SENSITIVITY_IMAGES]]
        images, _ = ops.preprocess(frames, spec.size, spec.resize, spec.preprocessing)
        with progress() as bar:
            errors = quantiser.sensitivities(images, spec, bar.track(quantiser.layers, description="ranking layers"))
        return sorted(quantiser.layers, key=lambda layer: -errors[layer])

    def quantised(floats: int) -> onnx.ModelProto:
        return quantiser.quantised(by_sensitivity()[floats:] if floats else quantiser.layers)

    def loss(scores: dict[str, Scores], part: str) -> float:
        return max(baseline[part][name] - scores[part][name] for name in baseline[part])

    @functools.cache
    def loss_with(floats: int) -> float:
        lost = loss(assess(quantised(floats), "int8", check.score_choosing), "choosing")
        log.info("int8 with %d of %d layers in float loses %.2f points", floats, total, lost)
        return lost

    floats = -1
    for target in (budget * share for share in _TARGETS):
        meets = functools.partial(lambda most, count: loss_with(count) <= most, target)
        floats = 0 if floats < 0 and meets(0) else _fewest(max(floats, 0), total, meets)
        if floats == total:
            break
        plan = compiled(model := quantised(floats), "int8")
        scores = on_engine(plan, check.score_all) if runs_here else assess(model, "int8", check.score_all)
        # The budget holds on all the held-back images: on half of them, chance alone moves AP50 by a point.
        if loss(scores, "held back") <= budget:
            record = {
                "metric": "AP and AP50" if check.labelled else "agreement with the float model",
                **_figures(baseline["held back"], scores["held back"]),
                "unseen": _figures(baseline["unseen"], scores["unseen"]) if "unseen" in scores else None,
                "budget": budget,
                "simulated": not runs_here,
                "range_images": len(check.for_ranges),
                "held_back_images": len(check.held_back),
                "unseen_images": check.unseen_count,
                "layers": total,
                "float_layers": floats,
                "speed_up": _speed_up(plan, usual, first, device) if runs_here else None,
            }
            log.info("int8: %s.", describe_int8(record))
            if "unseen" in scores and loss(scores, "unseen") > budget:
                log.warning("The unseen images alone are over the budget. Calibrate on more, to tell loss from chance.")
            return plan, record
    raise YolortError(
        f"{path}: not written: int8 cannot stay within {budget:g} points of both AP and AP50. "
        "Raise --budget, calibrate on more images, or leave out --precision."
    )


def _speed_up(plan: Plan, usual: Plan, frame: Frame, device: str, when: str = "") -> float:
    with contextlib.closing(open_engine(plan, device)) as fast, contextlib.closing(open_engine(usual, device)) as slow:
        engines = {"int8": fast, "float": slow}
        times = measure(
            {name: functools.partial(e.detect, [frame], ops.Settings(max_det=1)) for name, e in engines.items()}, 1
        )
    ratio = times["float"].p50 / times["int8"].p50
    if ratio < _WORTH_IT:
        log.warning(
            "%sint8 is no faster here: %.2fx the speed of %s. Leave out --precision.", when, ratio, slow.precision
        )
    else:
        log.info("%sint8 runs at %.2fx the speed of %s.", when, ratio, slow.precision)
    return ratio
