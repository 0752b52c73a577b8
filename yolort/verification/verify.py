"""Running an engine beside its model, stage by stage. It does without torch."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from yolort.backends.table import open_engine
from yolort.common.console import log
from yolort.common.errors import VerificationError, YolortError
from yolort.common.files import StrPath
from yolort.core import reference
from yolort.core.devices import DeviceName
from yolort.core.interfaces import Engine, Trace
from yolort.core.plan import Plan, PlanInfo, read_plan, read_record, record_path
from yolort.core.reference.nms import box_iou, clip, to_source
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.verification import agreement
from yolort.verification.expectation import Case, Expectation, all_scores, builtin_cases, features

_INPUT_TOLERANCE = 2e-3  # half a grey level
_ROUNDING = 1e-4  # between two fp32 computations of one score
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


class _Difference(Exception):
    """A stage's name, and how it differs."""


@np.errstate(all="ignore")
def _corner_error(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).max(-1) / ((b[..., 2:] - b[..., :2]).max(-1) + 1)


def _check_every_box(trace: Trace, spec: Spec) -> None:
    """Decode of boxes that no image detects, so that a fault in one anchor shows whichever anchor it is."""
    if trace.decoded is None:
        return
    wanted, _ = reference.decode(trace.heads, spec, Settings(1.0))
    wrong = np.flatnonzero(_corner_error(trace.decoded, wanted) > 10 * _ROUNDING)
    if len(wrong):
        found, right = (boxes[wrong[0]].round(1).tolist() for boxes in (trace.decoded, wanted))
        raise _Difference("decode", f"it puts box {wrong[0]} at {found}, and its heads put it at {right}")


def _check_postprocessing(trace: Trace, geometry: np.ndarray, spec: Spec, settings: Settings) -> None:
    """The engine's boxes against the reference ops on the engine's own heads, so that no precision is in the way."""
    assert isinstance(settings.conf, float)
    boxes, scores = reference.decode(trace.heads, spec, replace(settings, conf=settings.conf * (1 - _ROUNDING)))
    xyxy, confidence, class_id = trace.found.xyxy, trace.found.confidence, trace.found.class_id
    unclipped = to_source(boxes, geometry)
    in_source = clip(unclipped, geometry)
    ordered = scores.copy()
    kept = []  # the box that each detection is, or -1
    for box, score, label in zip(xyxy, confidence, class_id.tolist(), strict=True):
        passing = np.flatnonzero(scores[:, label % spec.classes])
        error = _corner_error(in_source[passing], box) + abs(scores[passing, label % spec.classes] / score - 1)
        if not 0 <= label < spec.classes or not error.min(initial=1) < 10 * _ROUNDING:
            how = f"it reports class {label} with {score:.4g} at {box.tolist()}, which its heads do not hold"
            raise _Difference("decode", how)
        # Tied boxes can be clipped to the same corners, and then a detection does not show which of them it is. Those
        # boxes are left out of the comparison, with the boxes that one of them could have suppressed.
        alike = passing[error < 10 * _ROUNDING]
        kept.append(alike[0] if len(alike) == 1 else -1)
        if len(alike) > 1:
            near = (box_iou(unclipped[passing, None], unclipped[alike]) > settings.iou).any(1)
            ordered[np.union1d(alike, passing[near]), label] = 0
    is_known = np.array(kept, int) >= 0
    xyxy, class_id = xyxy[is_known], class_id[is_known]
    # Where two scores differ only by rounding, the reference takes them in the engine's order.
    ordered[np.array(kept, int)[is_known], class_id] = confidence[is_known] * (1 + _ROUNDING)
    ordered[ordered <= settings.conf * (1 + _ROUNDING)] = 0
    most = settings.max_det - np.count_nonzero(~is_known)
    wanted, _, wanted_class = (
        part[:most] for part in reference.nms(boxes, ordered, geometry, settings, spec.diou_beta)
    )
    same = (_corner_error(wanted[:, None], xyxy[None]) < 10 * _ROUNDING) & (wanted_class[:, None] == class_id[None])
    matched = min(int(same.any(1).sum()), int(same.any(0).sum()))
    if max(len(wanted), len(xyxy)) - matched > len(wanted) // 50:  # an overlap may be at the threshold, to rounding
        raise _Difference("nms", f"it keeps {len(xyxy)} boxes and the reference {len(wanted)}, {matched} in common")
    if not kept:
        raise _Difference("network", f"it finds no box above {settings.conf:.3g}")


class _Run:
    """Gathers what the engine gives, image by image, and judges the network on all of them together."""

    def __init__(self, precision: str) -> None:
        self._precision = precision
        self._expectations: list[Expectation] = []
        self._input_error = 0.0
        self._features: list[np.ndarray] = []
        self._boxes: list[np.ndarray] = []  # score and corners, of the model's best

    def add(self, trace: Trace, image: np.ndarray, spec: Spec, expectation: Expectation) -> None:
        self._expectations.append(expectation)
        if trace.input.shape != image.shape:
            raise _Difference("preprocess", f"its input has the shape {trace.input.shape}, not {image.shape}")
        gain = np.reshape(spec.preprocessing.fields(spec.resize).gain, (3, 1, 1))
        error = float(np.abs((trace.input - image) / gain).max())
        if not error <= _INPUT_TOLERANCE:
            raise _Difference("preprocess", f"a pixel of its input is off by {error:.3g} of 1")
        self._input_error = max(self._input_error, error)
        if sample := expectation.sample:
            self._features.append(features(trace.heads, spec)[0][sample.boxes][:, sample.columns])
        boxes, scores = all_scores(trace.heads, spec)
        at, label = expectation.best[:, :2].astype(int).T
        self._boxes.append(np.column_stack([scores[at, label], boxes[at]]))

    def judge_network(self) -> dict[str, Any]:
        report: dict[str, Any] = {"input_error": self._input_error}
        samples = [one.sample for one in self._expectations if one.sample]
        counts = [len(one.best) for one in self._expectations]
        if samples and self._precision in agreement.ROUNDING:
            parts = agreement.compare(samples, self._features, counts, self._precision)
            if fault := next((part.fault for part in parts.values() if part.fault), None):
                raise _Difference("network", fault)
            report["outputs"] = {
                name: {"error": part.error, "rounding": part.rounding, "bias": part.bias}
                for name, part in parts.items()
            }
        found, wanted = np.concatenate(self._boxes), np.concatenate([one.best[:, 2:] for one in self._expectations])
        tolerance, score_error = TOLERANCES[self._precision], np.abs(found[:, 0] - wanted[:, 0])
        agree = (score_error <= tolerance.score) & (_corner_error(found[:, 1:], wanted[:, 1:]) <= tolerance.corners)
        worst_image = min(image.mean() for image in np.split(agree, np.cumsum(counts)[:-1]))
        if agree.mean() < tolerance.share or worst_image < 2 * tolerance.share - 1:
            raise _Difference("network", f"only {agree.sum()} of the model's {len(agree)} best boxes agree")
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
    run = _Run(engine.precision)
    sizes: dict[tuple[int, int], None] = {}
    detections = 0
    where = ""
    later: tuple[str, _Difference] | None = None  # a fault after the network, which may come from one in it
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
                    _check_postprocessing(trace, geometry, spec, settings)
                except _Difference as difference:
                    later = later or (where, difference)
        where = ""
        report = run.judge_network()
        # With no threshold, and at batch 1, for which an engine may have other kernels.
        (alone,) = engine.trace([whole[0].frame(info.spec)], Settings(0.0, max_det=1, multi_label=False, rect=False))
        _check_every_box(alone, info.spec)
        if info.batch > 1:
            single = _Run(engine.precision)
            for case in whole[:3]:
                frame = case.frame(info.spec)
                (trace,) = engine.trace([frame], Settings(max_det=1, rect=False))
                single.add(trace, case.preprocessed(frame, info.spec, 0)[0], info.spec, expected[case])
            where = "at batch 1, "
            single.judge_network()
        if later:
            where = later[0]
            raise later[1]
    except _Difference as difference:
        stage, how = difference.args
        coarse = stage == "network" and engine.precision != "fp32"
        remedy = "Build it with --precision fp32." if coarse else "Please report this as a fault in yolort."
        cause = f"the {engine.precision} engine differs from its model, first at {stage}: {where}{how}"
        raise VerificationError(f"{cause}. {remedy}", stage) from None
    return {
        "pictures": sum(map(len, groups)),
        "sizes": [list(size) for size in sizes],
        "detections": detections,
        "executor": engine.executor,
        "precision": engine.precision,
        **report,
    }


def summary(report: dict[str, Any]) -> str:
    closeness = "the same boxes as the model, to within rounding" if "outputs" in report else "the model's best boxes"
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
