"""int8 beside the default precision: its speed, and on trained models what it costs."""

import contextlib
import functools
from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.compare import Bench, Case, Maker, compare
from benchmarks.frames import boxes_of, built, detector_for
from benchmarks.peers import NotAvailableError
from yolort.backends.table import choose_backend
from yolort.core.plan import read_record

_MODELS = "yolov3-416", "yolo-fastest-320", "yolo-fastest-xl-320"


def _case(bench: Bench, name: str, stack: contextlib.ExitStack) -> Case:
    if "int8" not in choose_backend("auto", bench.device).backend.precisions:
        raise NotAvailableError("int8 on a GPU needs TensorRT")
    model, data = workloads.model(name, bench.data), workloads.in_data(bench.data, "coco-val")
    default, budget = built(bench, model), 1.0
    if name in workloads.SEEDED:  # it has no accuracy to keep, so every layer is quantised
        data, budget = bench.scratch / "pictures", 100.0
        workloads.save_crops(data, 16)
    quantised = built(bench, model, precision="int8", calibration=data, budget=budget)
    record = read_record(quantised.path)["int8"]
    makers: dict[str, Maker] = {
        f"yolort, {plan.info.precision}": functools.partial(boxes_of, detector_for(stack, plan), workloads.frame())
        for plan in (quantised, default)
    }
    # Each build has compared its engine with the model, at the tolerance of its precision.
    case = compare(workloads.label(name), makers, lambda found: None if len(found[0]) else "no boxes", bench.seconds)
    case.facts["layers in float"] = "{float_layers} of {layers}".format(**record)
    if name in workloads.TRAINED:
        case.facts["AP50"] = "{int8:.1f} against {float:.1f} in fp32, on {held_back_images} images".format(**record)
    return case


def run(bench: Bench) -> Iterator[Case]:
    for name in filter(bench.models.__contains__, _MODELS):
        try:
            with contextlib.ExitStack() as stack:
                yield _case(bench, name, stack)
        except NotAvailableError as error:
            yield Case.not_run(name, error)
