"""From a model to a plan that has proved itself."""

import contextlib
import copy
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from yolort.compiler.choose import choose_backend, choose_precisions
from yolort.compiler.expectation import expect
from yolort.compiler.plans import built_for, compile_plan
from yolort.compiler.rounding import torch_reference
from yolort.compiler.samples import picture_paths
from yolort.compiler.to_onnx import to_onnx
from yolort.compiler.verify import summary, verify_engine
from yolort.console import log
from yolort.errors import VerificationError, YolortError
from yolort.files import StrPath
from yolort.images import builtin_pictures
from yolort.models.load import Names, load_model
from yolort.models.model import Model
from yolort.models.runs import newest_checkpoint
from yolort.ops.settings import Settings
from yolort.runtime.devices import DeviceName
from yolort.runtime.engine import open_engine, why_it_cannot_run
from yolort.runtime.plan import Description, Plan, check_replaceable
from yolort.spec import Resize, Size

MAX_DET = Settings.max_det
_VERIFIED_PICTURES = 32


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
    max_det: int = MAX_DET,
    calibration: StrPath | None = None,
    budget: float = 1.0,
    verify_on: StrPath | None = None,
    device: DeviceName = None,
) -> dict[str, Any]:
    """Compile a model, check the engine against it, and only then write `plan` and its record.

    Args:
        model: a `Model`, or whatever `load_model` takes. With neither it nor `weights`, the newest training run.
        backend: "auto", "cpu", "cuda", "tensorrt", or "tensorrt-rtx" for TensorRT for RTX in particular.
        precision: "fp32", "fp16", "bf16" or "int8". By default the fastest float type that passes verification.
        batch: the most frames that run together. A call may still pass any number.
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
    pictures = builtin_pictures() + (picture_paths(verify_on, _VERIFIED_PICTURES) if verify_on else [])
    model = named_or_newest(model, weights)
    given: dict[str, Any] = {
        "model": model,
        "weights": weights,
        "names": names,
        "size": size,
        "resize": resize,
        "calibration": calibration,
        "precision": precision,
        "budget": budget if budget != 1 else None,
        "batch": batch if batch != 1 else None,
        "max-det": max_det if max_det != MAX_DET else None,
    }
    model = prepare(model, weights, names, size, resize)
    spec = model.spec
    described = Description(
        spec,
        choice.backend,
        "fp32",
        batch,
        max_det,
        model.head_shapes(),
        built_for(choice),
        command=_command(path, given),
    )
    log.info("Backend: %s, %s", choice.backend, choice.reason)
    log.info("Input: %dx%d, %s; %d classes", *spec.size, spec.resize, spec.classes)
    expectations = [expect(torch_reference(model), spec, picture) for picture in pictures]
    graph, record = to_onnx(model), dict[str, Any]()

    def verified(built: Plan) -> dict[str, Any] | None:
        """None where the engine cannot run on this machine."""
        if why_it_cannot_run(built, device):
            return None
        with contextlib.closing(open_engine(built, device)) as engine:
            if engine.precision != (wanted := built.description.precision):
                log.warning("This processor has no %s, so here the plan runs in %s.", wanted, engine.precision)
            return verify_engine(engine, built.description, pictures, expectations)

    try:
        # int8 is measured against the float engine, so that one is verified first.
        floats = precisions if calibration is None else choose_precisions(None, choice.backend)
        for attempt in floats:
            built = compile_plan(path, graph, replace(described, precision=attempt), choice)
            try:
                record["verification"] = verified(built)
                break
            except VerificationError as error:
                if error.stage != "network" or attempt == floats[-1]:
                    raise
                log.warning("The %s engine is not close enough to the model. Trying %s.", attempt, floats[-1])
        if calibration is not None:
            from yolort.compiler.int8 import build_int8

            built, record["int8"] = build_int8(built, graph, choice, calibration, budget)
            record["verification"] = verified(built)
    except VerificationError as error:
        raise VerificationError(f"{path}: not written: {error}", error.stage) from None
    if record["verification"]:
        log.info(summary(record["verification"]))
    else:
        reason = why_it_cannot_run(built, device)
        log.warning("NOT VERIFIED: %s. Run `yolort verify %s` where it will be used.", reason, shlex.quote(path.name))
    recorded = zip(builtin_pictures(), expectations, strict=False)
    built.write(record | {"reference": {picture.name: expectation.to_json() for picture, expectation in recorded}})
    return {"plan": str(path), "description": built.description.to_json(), **record}


def named_or_newest(model: Model | StrPath | None, weights: StrPath | None) -> Model | StrPath | None:
    if model is None and weights is None:
        log.info("Model: %s, of the newest run", model := newest_checkpoint())
    return model


def prepare(
    model: Model | StrPath | None,
    weights: StrPath | None,
    names: Names | None,
    size: Size | None,
    resize: Resize | None,
    classifier: bool = False,
) -> Model:
    """A detector on the CPU, in fp32 and eval mode. A caller's own `Model` is left as it is."""
    if isinstance(model, Model):
        if weights is not None or names is not None:
            raise YolortError("a Model has its own weights and names. Leave those arguments out.")
        ready = copy.deepcopy(model).to("cpu", torch.float32).eval().with_input(size, resize)
    elif isinstance(model, torch.nn.Module):
        raise YolortError(
            "a module does not say what its outputs mean. Wrap it: yolort.Model(module, yolort.Spec(...))."
        )
    else:
        ready = load_model(model, weights, names=names, size=size, resize=resize)
    if not ready.spec.heads and not classifier:
        raise YolortError(
            "this model is a classifier. Start a detector from it: yolort train DATA --model yolov2 --weights ..."
        )
    return ready


def _command(path: Path, given: dict[str, Any]) -> str:
    """What builds the plan again. It names no backend, so that another machine takes its own best."""
    if isinstance(given["model"], Model):
        return f"yolort.build({str(path)!r}, model)"
    words = ["yolort", "build", str(path)]
    for option, value in given.items():
        if value is not None and not (option == "names" and isinstance(value, list | tuple)):
            words += [f"--{option}", "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    return shlex.join(words)
