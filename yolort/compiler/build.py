"""From a model to a plan that has proved itself."""

import contextlib
import datetime
import itertools
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import yolort
from yolort.backends.table import choose_backend, choose_precisions, open_engine, why_it_cannot_run
from yolort.common.console import log
from yolort.common.errors import VerificationError, YolortError
from yolort.common.files import StrPath
from yolort.compiler.expectation import expect
from yolort.compiler.samples import image_paths
from yolort.compiler.verify import summary, verify_engine
from yolort.core.devices import DeviceName
from yolort.core.plan import Plan, PlanInfo, check_replaceable
from yolort.core.preprocessing import Resize
from yolort.core.settings import Settings
from yolort.core.spec import Size
from yolort.images import builtin_images
from yolort.models.model import Model
from yolort.models.names import Names
from yolort.models.source import load_source, named_or_newest

MAX_DET = Settings.max_det
_VERIFIED_IMAGES = 32


def build(
    plan: StrPath,
    model: Model | StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: Names | None = None,
    backend: str = "auto",
    precision: str | None = None,
    size: Size | None = None,
    batch: int = 1,
    resize: Resize | None = None,
    family: str | None = None,
    max_det: int = MAX_DET,
    calibration: StrPath | None = None,
    budget: float = 1.0,
    verify_on: StrPath | None = None,
    device: DeviceName = None,
) -> dict[str, Any]:
    """Compile a model, check the engine against it, and only then write `plan` and its record.

    Args:
        model: an ONNX file, a `Model`, or whatever `load_model` takes. With neither it nor `weights`, the newest run.
        backend: "auto", "cpu", "cuda", "tensorrt", or "tensorrt-rtx" for TensorRT for RTX in particular.
        precision: "fp32", "fp16", "bf16", "int16" or "int8". By default the fastest but int8 that passes verification.
        batch: the most frames that run together. A call may still pass any number.
        family: for an ONNX file that does not show it, whose preprocessing and thresholds to use. See docs/onnx.md.
        max_det: the ceiling on detections a frame, for GPU plans.
        calibration: for int8, a dataset or a folder of images.
        budget: for int8, the points of AP, and of AP50, that may be lost.
        verify_on: images to verify on, besides the built-in ones.

    Returns:
        The build's record, less its reference outputs.
    """
    path = Path(plan)
    check_replaceable(path)
    choice = choose_backend(backend, device)
    precisions = choose_precisions(precision, choice.backend)
    if (precisions == ["int8"]) != (calibration is not None):
        raise YolortError("int8 needs images to find its ranges. Pass --precision int8 and --calibration together.")
    if not 0 <= budget <= 100:
        raise YolortError(f"the budget is {budget}. Give the points of AP that int8 may lose, from 0 to 100.")
    images = builtin_images() + (image_paths(verify_on, _VERIFIED_IMAGES) if verify_on else [])
    model = named_or_newest(model, weights)
    given: dict[str, Any] = {
        "model": model,
        "weights": weights,
        "names": names,
        "size": size,
        "resize": resize,
        "family": family,
        "calibration": calibration,
        "precision": precision,
        "budget": budget if budget != 1 else None,
        "batch": batch if batch != 1 else None,
        "max-det": max_det if max_det != MAX_DET else None,
    }
    source = load_source(model, weights, names, size, resize, family)
    spec, record = source.spec, dict[str, Any]()
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    info = PlanInfo(
        spec, choice.backend.name, "fp32", batch, max_det, source.head_shapes, command=_command(path, given)
    )
    info = replace(info, built=f"{now} by yolort {yolort.__version__}")
    log.info("Backend: %s, %s", choice.backend.name, choice.reason)
    log.info("Input: %dx%d, %s; %d classes", *spec.size, spec.resize, spec.classes)
    expectations = [expect(source.reference, spec, image) for image in images]

    def verified(built: Plan) -> dict[str, Any] | None:
        """None where the engine cannot run on this machine."""
        if why_it_cannot_run(built, device):
            return None
        with contextlib.closing(open_engine(built, device)) as engine:
            if engine.precision != (wanted := built.info.precision):
                log.warning("This processor has no %s, so here the plan runs in %s.", wanted, engine.precision)
            return verify_engine(engine, built.info, images, expectations)

    try:
        # int8 is measured against the float engine, so that one is verified first.
        floats = precisions if calibration is None else choose_precisions(None, choice.backend)
        for attempt, following in itertools.zip_longest(floats, floats[1:]):
            built = choice.backend.compile(path, source.graph, replace(info, precision=attempt), choice.gpu)
            try:
                record["verification"] = verified(built)
                break
            except VerificationError as error:
                if error.stage != "network" or not following or built.info.precision == "fp32":
                    raise
                log.warning("The %s engine is not close enough to the model. Trying %s.", attempt, following)
        if calibration is not None:
            from yolort.compiler.int8 import build_int8

            built, record["int8"] = build_int8(built, source.graph, choice, calibration, budget)
            record["verification"] = verified(built)
    except VerificationError as error:
        raise VerificationError(f"{path}: not written: {error}", error.stage) from None
    if record["verification"]:
        log.info(summary(record["verification"]))
    else:
        reason = why_it_cannot_run(built, device)
        log.warning("NOT VERIFIED: %s. Run `yolort verify %s` where it will be used.", reason, shlex.quote(path.name))
    recorded = zip(builtin_images(), expectations, strict=False)
    built.write(record | {"reference": {image.name: expectation.to_json() for image, expectation in recorded}})
    return {"plan": str(path), "description": built.info.to_json(), **record}


def _command(path: Path, given: dict[str, Any]) -> str:
    """What builds the plan again. It names no backend, so that another machine takes its own best."""
    if isinstance(given["model"], Model):
        return f"yolort.build({str(path)!r}, model)"
    words = ["yolort", "build", str(path)]
    for option, value in given.items():
        if value is not None and not (option == "names" and isinstance(value, list | tuple)):
            words += [f"--{option}", "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    return shlex.join(words)
