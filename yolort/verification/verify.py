"""Running an engine beside its model, stage by stage. It does without torch."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from yolort.backends.table import open_engine
from yolort.common.console import log
from yolort.common.errors import VerificationError, YolortError
from yolort.common.files import StrPath
from yolort.core.devices import DeviceName
from yolort.core.interfaces import Engine, Trace
from yolort.core.plan import Plan, PlanInfo, read_plan, read_record, record_path
from yolort.core.reference.nms import box_iou
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.verification import agreement
from yolort.verification.expectation import (
    Case,
    Expectation,
    all_scores,
    builtin_cases,
    features,
    parts_of,
    prototype_features,
)
from yolort.verification.postprocessing import Difference, check_every_box, check_postprocessing, corner_error

_INPUT_TOLERANCE = 2e-3  # half a grey level
_LEAST_SCORE = 1e-30  # the kernels flush denormal scores to zero


class Tolerance(NamedTuple):
    """How far a precision may move the model's best boxes, even where it does so by rounding alone."""

    score: float
    corners: float  # as a share of the box's longer side
    share: float  # of the boxes, which must be within both


TOLERANCES = {
    "fp32": Tolerance(2e-3, 0.005, 1.0),
    "fp16": Tolerance(0.02, 0.03, 0.95),
    "int16": Tolerance(0.04, 0.05, 0.95),
    "bf16": Tolerance(0.08, 0.10, 0.90),
    "int8": Tolerance(0.25, 0.25, 0.75),  # its accuracy is held to a budget of its own
}


class _Run:
    """Gathers what the engine gives, image by image, and judges the network on all of them together."""

    def __init__(self, precision: str, spec: Spec) -> None:
        self._precision = precision
        self._parts = parts_of(spec)
        self._prototypes: list[np.ndarray] = []
        self._expectations: list[Expectation] = []
        self._input_error = 0.0
        self._features: list[np.ndarray] = []
        self._boxes: list[np.ndarray] = []  # score and corners, of the model's best

    def add(self, trace: Trace, image: np.ndarray, spec: Spec, expectation: Expectation) -> None:
        self._expectations.append(expectation)
        if trace.input.shape != image.shape:
            raise Difference("preprocess", f"its input has the shape {trace.input.shape}, not {image.shape}")
        gain = np.reshape(spec.preprocessing.fields(spec.resize).gain, (3, 1, 1))
        error = float(np.abs((trace.input - image) / gain).max())
        if not error <= _INPUT_TOLERANCE:
            raise Difference("preprocess", f"a pixel of its input is off by {error:.3g} of 1")
        self._input_error = max(self._input_error, error)
        if sample := expectation.sample:
            self._features.append(features(trace.heads, spec)[0][sample.boxes][:, sample.columns])
        if expectation.prototypes:
            self._prototypes.append(prototype_features(trace.heads)[expectation.prototypes.boxes])
        boxes, scores = all_scores(trace.heads, spec)
        at, label = expectation.best[:, :2].astype(int).T
        self._boxes.append(np.column_stack([scores[at, label], boxes[at]]))

    def judge_network(self) -> dict[str, Any]:
        report: dict[str, Any] = {"input_error": self._input_error}
        samples = [one.sample for one in self._expectations if one.sample]
        counts = [len(one.best) for one in self._expectations]
        if samples and self._precision in agreement.ROUNDING:
            parts = agreement.compare(samples, self._features, counts, self._precision, self._parts)
            if pixels := [one.prototypes for one in self._expectations if one.prototypes]:
                every = {"prototypes": range(len(pixels[0].columns))}
                parts |= agreement.compare(pixels, self._prototypes, [0] * len(pixels), self._precision, every)
            if fault := next((part.fault for part in parts.values() if part.fault), None):
                raise Difference("network", fault)
            report["outputs"] = {
                name: {"error": part.error, "rounding": part.rounding, "bias": part.bias}
                for name, part in parts.items()
            }
        found, wanted = np.concatenate(self._boxes), np.concatenate([one.best[:, 2:] for one in self._expectations])
        tolerance, score_error = TOLERANCES[self._precision], np.abs(found[:, 0] - wanted[:, 0])
        agree = (score_error <= tolerance.score) & (corner_error(found[:, 1:], wanted[:, 1:]) <= tolerance.corners)
        worst_image = min(image.mean() for image in np.split(agree, np.cumsum(counts)[:-1]))
        if agree.mean() < tolerance.share or worst_image < 2 * tolerance.share - 1:
            raise Difference("network", f"only {agree.sum()} of the model's {len(agree)} best boxes agree")
        return report | {
            "score_error": float(score_error.max()),
            "boxes": len(agree),
            "agreeing": int(agree.sum()),
            "mean_iou": float(np.nan_to_num(box_iou(found[:, 1:], wanted[:, 1:]), nan=1).mean()),
        }


def verify_engine(engine: Engine, info: PlanInfo, expected: Mapping[Case, Expectation]) -> dict[str, Any]:
    """The agreement that was measured. Raises `VerificationError` at the first stage that differs."""
    whole = [case for case in expected if not case.crop]
    group = max(info.batch, 3)
    groups = [whole[start : start + group] for start in range(0, len(whole), group)]
    groups += [[case] for case in expected if case.crop and engine.stride]
    run = _Run(engine.precision, info.spec)
    sizes: dict[tuple[int, int], None] = {}
    detections = 0
    where = ""
    later: tuple[str, Difference] | None = None  # a fault after the network, which may come from one in it
    try:
        for cases in groups:
            frames = [case.frame(info.spec) for case in cases]
            # Low enough that every image has boxes: two empty lists prove nothing.
            conf = min(0.25, *(0.5 * float(expected[case].best[-1, 2]) for case in cases))
            settings = Settings(max(conf, _LEAST_SCORE), max_det=min(100, info.max_det), rect=bool(cases[0].crop))
            for case, frame, trace in zip(cases, frames, engine.trace(frames, settings), strict=True):
                where = f"on {case.path}{f', cropped {case.crop}' if case.crop else ''}, "
                image, geometry, spec = case.preprocessed(frame, info.spec, engine.stride)
                run.add(trace, image, spec, expected[case])
                sizes[spec.size] = None
                detections += len(trace.found.xyxy)
                try:
                    check_postprocessing(trace, geometry, spec, settings)
                except Difference as difference:
                    later = later or (where, difference)
        where = ""
        report = run.judge_network()
        # With no threshold, and at batch 1, for which an engine may have other kernels.
        (alone,) = engine.trace([whole[0].frame(info.spec)], Settings(0.0, max_det=1, multi_label=False, rect=False))
        check_every_box(alone, info.spec)
        if info.batch > 1:
            single = _Run(engine.precision, info.spec)
            for case in whole[:3]:
                frame = case.frame(info.spec)
                (trace,) = engine.trace([frame], Settings(max_det=1, rect=False))
                single.add(trace, case.preprocessed(frame, info.spec, 0)[0], info.spec, expected[case])
            where = "at batch 1, "
            single.judge_network()
        if later:
            where = later[0]
            raise later[1]
    except Difference as difference:
        stage, how = difference.args
        coarse = stage == "network" and engine.precision != "fp32"
        remedy = "Build it with --precision fp32." if coarse else "Please report this as a fault in yolort."
        cause = f"the {engine.precision} engine differs from its model, first at {stage}: {where}{how}"
        raise VerificationError(f"{cause}. {remedy}", stage) from None
    return {
        "pictures": sum(map(len, groups)),
        "sizes": [list(size) for size in sizes],
        "detections": detections,
        **({"extra": info.spec.extra.title} if info.spec.extra else {}),
        "executor": engine.executor,
        "precision": engine.precision,
        **report,
    }


def summary(report: dict[str, Any]) -> str:
    what = {None: "boxes", "rotated boxes": "rotated boxes"}.get(
        report.get("extra"), f"boxes and {report.get('extra')}"
    )
    closeness = f"the same {what} as the model, to within rounding" if "outputs" in report else "the model's best boxes"
    sizes = ", ".join("{}x{}".format(*size) for size in report["sizes"])
    lines = [
        f"Verified: on {report['pictures']} images at {sizes}, the {report['precision']} engine gives {closeness}."
    ]
    for title, key in ("Also compared", "compared"), ("Assumed", "assumed"):
        if report.get(key):
            lines.append(f"{title}: {'; '.join(report[key])}.")
    return "\n".join(lines)


def _against_record(plan: Plan, engine: Engine, record: dict[str, Any]) -> dict[str, Any]:
    cases = builtin_cases(plan.info.stride)
    try:
        expected = {case: Expectation.from_json(record["reference"][case.name]) for case in cases}
    except (KeyError, TypeError, ValueError) as error:
        raise YolortError(f"{record_path(plan.path)}: lacks its reference outputs. Build the plan again.") from error
    if not expected[cases[0]].sample:
        log.warning("This plan's record allows only a check of the best boxes. Build it again for the full check.")
    try:
        return verify_engine(engine, plan.info, expected) | record.get("import", {})
    except VerificationError as error:
        raise VerificationError(f"{plan.path}: {error}", error.stage) from None


def verify(plan: StrPath, device: DeviceName = None) -> dict[str, Any]:
    """Run a plan on this machine against the model's outputs in its record."""
    loaded = read_plan(plan)
    record = read_record(plan)
    with contextlib.closing(open_engine(loaded, device)) as engine:
        return _against_record(loaded, engine, record)


def verify_on_opening(plan: Plan, engine: Engine) -> None:
    """For a plan whose engine could not run where it was built."""
    log.info("%s was not verified when it was built, so it is checked now.", plan.path)
    log.info(summary(_against_record(plan, engine, read_record(plan.path))))
