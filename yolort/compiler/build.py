"""From a model to a plan that has proved itself."""

import contextlib
import datetime
import functools
import itertools
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import yolort
from yolort.backends.backend import Backend, Choice, CompileError
from yolort.backends.table import AUTO, choose_backend, choose_precisions, open_engine, why_it_cannot_run
from yolort.common.console import log
from yolort.common.errors import VerificationError, YolortError
from yolort.common.files import StrPath
from yolort.compiler.record import describe_input
from yolort.compiler.samples import image_paths
from yolort.core.devices import DeviceName
from yolort.core.plan import Plan, PlanInfo, check_replaceable, record_path
from yolort.core.preprocessing import Resize
from yolort.core.settings import Settings
from yolort.core.spec import Size
from yolort.graph.imported_model import ImportedModel
from yolort.models.importing import import_model, named_or_newest
from yolort.models.load import training_fingerprints
from yolort.models.model import Model
from yolort.models.names import Names
from yolort.verification.expectation import Case, Expectation, builtin_cases, expect
from yolort.verification.verify import summary, verify_engine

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
    input: str | None = None,
    max_det: int = MAX_DET,
    calibration: StrPath | None = None,
    budget: float = 1.0,
    verify_on: StrPath | None = None,
    bits: int | None = None,
    device: DeviceName = None,
) -> dict[str, Any]:
    """Compile a model, check the engine against it, and only then write `plan` and its record.

    Args:
        model: an ONNX file, a `Model`, or whatever `load_model` takes. With neither it nor `weights`, the newest run.
        backend: "auto", "cpu", "openvino", "cuda", "tensorrt", or "tensorrt-rtx" for TensorRT for RTX in particular.
        precision: "fp32", "fp16", "bf16", "int16" or "int8". By default the fastest but int8 that passes verification.
        batch: the most frames that run together. A call may still pass any number.
        family: for an ONNX file that does not show it, whose preprocessing and thresholds to use. See docs/onnx.md.
        input: for an ONNX file, its colour order, range, and any mean and deviation, as in "rgb,0-255".
        max_det: the ceiling on detections a frame, for GPU plans.
        calibration: for int8, a dataset or a folder of images.
        budget: for int8, the points of AP, and of AP50, that may be lost.
        verify_on: images to verify on, besides the built-in ones.
        bits: the depth of those images and the calibration images, where they are 16-bit and state none.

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
    cases = [Case(image, bits=bits) for image in image_paths(verify_on, _VERIFIED_IMAGES)] if verify_on else []
    model = named_or_newest(model, weights)
    given: dict[str, Any] = {
        "model": model,
        "weights": weights,
        "names": names,
        "size": size,
        "resize": resize,
        "family": family,
        "input": input,
        "calibration": calibration,
        "bits": bits,
        "precision": precision,
        "budget": budget if budget != 1 else None,
        "batch": batch if batch != 1 else None,
        "max-det": max_det if max_det != MAX_DET else None,
    }
    imported = import_model(model, weights, names, size, resize, family, input)
    spec = imported.spec
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    info = PlanInfo(spec, "", "fp32", batch, max_det, imported.head_shapes, command=_command(path, given))
    info = replace(info, built=f"{now} by yolort {yolort.__version__}")
    compiler = _Compiler(path, imported, cases, device)
    record: dict[str, Any] = {}
    failed: list[Backend] = []
    try:
        while True:
            log.info("Backend: %s, %s", choice.backend.name, choice.reason)
            try:
                # int8 is measured against the float engine, so that one is verified first.
                floats = choose_precisions(precision if calibration is None else None, choice.backend)
                built, record["verification"] = compiler.float_plan(choice, info, floats)
                break
            except CompileError as error:
                if backend.lower() != AUTO or calibration is not None:
                    raise
                log.warning("%s failed, so the next backend is tried: %s", choice.backend.title, error)
                failed.append(choice.backend)
                choice = choose_backend(backend, device, failed)
        if calibration is not None:
            from yolort.compiler.int8 import build_int8

            built, record["int8"] = build_int8(built, imported.graph, choice, calibration, budget, bits)
            record["verification"] = compiler.verified(built, choice.backend)
    except VerificationError as error:
        raise VerificationError(f"{path}: not written: {error}", error.stage) from None
    log.info("Input: %s; %d classes", describe_input(built.info), spec.classes)
    record["import"] = {"compared": list(imported.compared), "assumed": list(imported.assumed)}
    if record["verification"]:
        record["verification"] |= record["import"]
        log.info(summary(record["verification"]))
    else:
        reason = why_it_cannot_run(built, device)
        log.warning(
            "NOT VERIFIED: %s. Keep %s beside the plan, which is checked against it whenever it is opened.",
            reason,
            record_path(path).name,
        )
    expected = compiler.expectations(built, choice.backend, builtin_cases(built.info.stride))
    reference = {case.name: expectation.to_json(spec) for case, expectation in expected.items()}
    built.write(record | {"reference": reference, "trained_on": training_fingerprints(model, weights)})
    return {"plan": str(path), "description": built.info.to_json(), **record}


class _Compiler:
    """Compiles one model, and verifies each candidate against it."""

    def __init__(self, path: Path, imported: ImportedModel, cases: list[Case], device: DeviceName) -> None:
        self._path = path
        self._imported = imported
        self._cases = cases
        self._device = device
        self._expect = functools.cache(functools.partial(expect, imported.reference, imported.spec))
        for case in builtin_cases(0):  # a model that gives no boxes is refused before it is compiled
            self._expect(case, 0, False)

    def expectations(self, plan: Plan, backend: Backend, cases: list[Case]) -> dict[Case, Expectation]:
        narrow_sums = plan.info.precision in backend.narrow_sums
        return {case: self._expect(case, plan.info.stride if case.crop else 0, narrow_sums) for case in cases}

    def verified(self, plan: Plan, backend: Backend) -> dict[str, Any] | None:
        """None where the engine cannot run on this machine."""
        if why_it_cannot_run(plan, self._device):
            return None
        expected = self.expectations(plan, backend, [*builtin_cases(plan.info.stride), *self._cases])
        with contextlib.closing(open_engine(plan, self._device)) as engine:
            if engine.precision != (wanted := plan.info.precision):
                log.warning("This processor has no %s, so here the plan runs in %s.", wanted, engine.precision)
            return verify_engine(engine, plan.info, expected)

    def float_plan(self, choice: Choice, info: PlanInfo, precisions: list[str]) -> tuple[Plan, dict[str, Any] | None]:
        """In the first of the precisions that passes verification, and with its report."""
        stride = 0 if choice.backend.on_gpu else self._imported.stride
        info = replace(info, backend=choice.backend.name, stride=stride)
        for precision, following in itertools.zip_longest(precisions, precisions[1:]):
            plan = choice.backend.compile(
                self._path, self._imported.graph, replace(info, precision=precision), choice.gpu
            )
            if precisions == [precision] != [plan.info.precision]:
                raise YolortError(
                    f"{self._path}: not written: this network runs on {choice.backend.executor(plan)}, which has no "
                    f"{precision}. Leave out --precision."
                )
            try:
                return self._verified_at_some_shape(plan, choice.backend, is_last=not following)
            except VerificationError as error:
                if error.stage != "network" or not following or plan.info.precision == "fp32":
                    raise
                log.warning("The %s engine is not close enough to the model. Trying %s.", precision, following)
        raise AssertionError("the last precision returns or raises")

    def _verified_at_some_shape(
        self, plan: Plan, backend: Backend, is_last: bool
    ) -> tuple[Plan, dict[str, Any] | None]:
        """A plan that is right only at its own size keeps that size."""
        try:
            return plan, self.verified(plan, backend)
        except YolortError as error:
            if not plan.info.stride or (isinstance(error, VerificationError) and not is_last):
                raise
            plan = replace(plan, info=replace(plan.info, stride=0))
            report = self.verified(plan, backend)
            log.warning("Every frame is padded to the plan's size, since at another shape %s", error)
            return plan, report


def _command(path: Path, given: dict[str, Any]) -> str:
    """What builds the plan again. It names no backend, so that another machine takes its own best."""
    if isinstance(given["model"], Model):
        return f"yolort.build({str(path)!r}, model)"
    words = ["yolort", "build", str(path)]
    for option, value in given.items():
        if value is not None and not (option == "names" and isinstance(value, list | tuple)):
            words += [f"--{option}", "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]
    return shlex.join(words)
