"""Scoring a plan on a dataset."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import StrPath
from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.options import Options
from yolort.core.photo import in_full, read_for
from yolort.core.threads import map_ahead
from yolort.core.tiles import LARGE_SHRINK, shrinks_a_lot
from yolort.data.dataset import Dataset, open_class_folders, open_dataset
from yolort.data.split import Note, Sample
from yolort.detector import Detector
from yolort.drawing.charts import check_chart_path
from yolort.evaluation.leakage import images_to_score, plan_fingerprints
from yolort.evaluation.plots import plot_paths, save_curves, save_plots
from yolort.evaluation.results import check_results_path, dataset_ids, write_results
from yolort.evaluation.scores import add_thresholds, score
from yolort.evaluation.thresholds import sweeps
from yolort.images import read_rgb
from yolort.images.bit_depth import DepthError, check_bits
from yolort.metrics.average_precision import CONF, compare_shapes, scoring_iou, shape_precision
from yolort.metrics.classes import Matched, match_classes
from yolort.metrics.overlaps import Comparison
from yolort.ops.loss_config import AlignedLossConfig, LossConfig, loss_config

T = TypeVar("T")


def evaluate(
    plan: StrPath | Detector,
    data: StrPath,
    split: str | None = None,
    *,
    conf: float = CONF,
    iou: float | None = None,
    max_det: int | None = None,
    tile: bool | None = None,
    rect: bool | None = None,
    bits: int | None = None,
    loss: str | None = None,
    curves: StrPath | None = None,
    plots: StrPath | None = None,
    results: StrPath | None = None,
    device: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Run a plan on a split, and return the report that `yolort val --json` writes. Scores are from 0 to 1.

    Args:
        plan: or a model, as `Detector` takes it; or a classifier's checkpoint or .cfg, whose top-1 and top-5 are
            scored on a folder for each class.
        split: by default the validation images, and none that was trained on. "held-out" is what training
            held out, with that `seed`.
        max_det: the most detections an image; by default the detector's own.
        tile: detect on overlapping tiles too; by default as the detector does.
        rect: False pads each image to the plan's whole size; by default as the detector does.
        bits: the depth of 16-bit images that state none; by default the detector's own.
        loss: a preset or "default", to list the images by their loss as well.
        curves: an image file for the precision-recall curves.
        plots: a folder for the confusion matrix, F1 by threshold, the precision-recall curves and the worst images.
        results: a file for the detections, as COCO's results JSON.
    """
    check_bits(bits)
    check_chart_path(curves)
    if results:
        check_results_path(results)
    outputs = [Path(path) for path in (curves, results) if path] + (plot_paths(plots) if plots else [])
    if not isinstance(plan, Detector) and _is_classifier(plan):
        if loss or tile or outputs:
            raise YolortError(
                f"{plan}: the loss, tiles, curves, plots and results are for a detector's plan. "
                "Build one, or leave them out."
            )
        return _evaluate_classifier(plan, data, split, seed, device, bits)
    with contextlib.ExitStack() as stack:
        detector = plan if isinstance(plan, Detector) else stack.enter_context(Detector(plan, device=device))
        spec, dataset = detector.spec, open_dataset(data, detector.spec.extra)
        _refuse_inputs(outputs, dataset)
        config = loss_config(loss, spec) if loss else None
        trained_on = plan_fingerprints(detector.path) if split is None else []
        part = images_to_score(dataset, split, seed, trained_on, detector.names)
        matched = match_classes(spec.names, part)
        ids = dataset_ids(dataset, part.name, matched) if results else {}
        tile = bool(detector.options.get("tile")) if tile is None else tile
        bits = bits or detector.options.get("bits")
        options: Options = {"conf": conf, "tile": tile, "subset": matched.labelled_classes() if spec.tree else None}
        if max_det is not None:
            options["max_det"] = max_det
        if rect is not None:
            options["rect"] = rect
        if iou is not None:
            options["iou"] = iou
        iou = scoring_iou(spec) if iou is None else iou
        if not tile and any(shrinks_a_lot(sample.size, spec) for sample in matched.samples):
            log.info(f"Images are shrunk more than {LARGE_SHRINK} times for this plan. For small objects, try --tile.")
        run = _run(detector, matched, options, options | {"iou": iou, "multi_label": True}, config, bits, bool(results))
    matched, default_conf = replace(matched, samples=run.samples), max(conf, spec.postprocessing.conf)
    report = score(matched, run.scored)
    report |= shape_precision(run.samples, run.scored, run.shapes)
    if spec.extra and not any(sample.has_shapes().any() for sample in run.samples):
        log.warning(f"The dataset has no {spec.extra.title}, so the model is scored against its boxes.")
    swept = sweeps(run.samples, run.served, conf, default_conf)
    add_thresholds(report, *swept, default_conf)
    report |= {"split": part.name, "conf": conf, "iou": iou, "tile": tile}
    report["truncated_images"] = sum(found.truncated for found in run.scored)
    report["notes"] = [note._asdict() for note in part.notes + run.notes]
    if loss:
        report["loss"] = float(np.mean([entry["loss"] for entry in run.losses]))
        report["loss_by_image"] = _worst_first(run.losses)
    if results:
        write_results(results, ids, run.samples, run.scored)
    if curves:
        save_curves(curves, matched, run.scored)
    if plots:
        kept = [found[found.confidence > np.float32(default_conf)] for found in run.served]
        save_plots(plots, matched, run.scored, kept, swept, default_conf, bits)
    return report


@dataclass
class _Run:
    """What a detector gave on the images that could be read."""

    samples: list[Sample] = field(default_factory=list)
    scored: list[Detections] = field(default_factory=list)  # with the NMS that AP is measured with
    served: list[Detections] = field(default_factory=list)  # with the detector's own, and of the dataset's classes
    shapes: list[Comparison | None] = field(default_factory=list)  # of the masks or keypoints in `scored`
    losses: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def _run(
    detector: Detector,
    matched: Matched,
    serving: Options,
    scoring: Options,
    config: LossConfig | AlignedLossConfig | None,
    bits: int | None,
    keep_masks: bool,
) -> _Run:
    """A threshold must be chosen on the boxes that users get, so a model with another NMS than AP's gives both."""
    run = _Run()
    variants = list(dict.fromkeys([detector.settings(**scoring), detector.settings(**serving)]))
    tile = scoring["tile"]
    read = functools.partial(read_for, None if tile or detector.options.get("roi") else detector.spec, bits=bits)
    with progress() as bar:
        for sample, frame in _readable(bar.track(matched.samples, description="scoring"), run.notes, read):
            results = detector.detect_with_each(frame, variants, tile)
            scored, served = (replace(results[at], class_id=matched.of_model[results[at].class_id]) for at in (0, -1))
            run.samples.append(sample)
            run.shapes.append(compare_shapes(sample, scored))
            run.scored.append(scored if keep_masks else replace(scored, cropped_masks=None))
            run.served.append(replace(served, cropped_masks=None)[np.isin(served.class_id, matched.of_dataset)])
            if config:
                run.losses.append(_image_loss(detector, sample, in_full(frame), config))
    cut = [sample for sample, found in zip(run.samples, run.scored, strict=True) if found.truncated]
    _warn_of_crowds(cut, detector.settings(**scoring).max_det)
    return run


def _refuse_inputs(outputs: Sequence[Path], dataset: Dataset) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise YolortError("two of the curves, the plots and the results have the same file. Give each its own name.")
    existing = {path.resolve() for path in outputs if path.exists()}
    for listing in dataset.listings.values() if existing else ():
        for path in (*listing.images, *listing.labels, *listing.others):
            if path.resolve() in existing:
                raise YolortError(f"{path}: is part of the dataset, and would be overwritten. Write outside it.")


def _warn_of_crowds(cut: Sequence[Sample], max_det: int) -> None:
    """At a low threshold many images reach the cap, which costs recall only where their objects are many."""
    if crowded := [sample for sample in cut if 3 * len(sample.xyxy) > max_det]:
        log.warning(
            f"{len(crowded)} crowded images, such as {crowded[0].image}, reached the cap of {max_det:,} detections, "
            "which may cost recall. Raise --max-det, here and when detecting."
        )


def _is_classifier(model: StrPath) -> bool:
    if Path(model).suffix.lower() not in (".safetensors", ".cfg") and not Path(model).is_dir():
        return False
    from yolort.models.load import is_classifier

    return is_classifier(model, None)


def _evaluate_classifier(
    path: StrPath, data: StrPath, split: str | None, seed: int, device: str | None, bits: int | None
) -> dict[str, Any]:
    from yolort.evaluation.in_torch import top_scores, torch_device
    from yolort.models.load import load_model, training_fingerprints

    model = load_model(path).to(torch_device(device))
    part = images_to_score(open_class_folders(data), split, seed, training_fingerprints(path), model.spec.names)
    matched, damaged = match_classes(model.spec.names, part), list[Note]()
    with progress() as bar:
        images = decoded(bar.track(matched.samples, description="scoring"), damaged, bits)
        scores = top_scores(model, images, matched.of_model)
    notes = [note._asdict() for note in part.notes + damaged]
    return {**scores, "images": len(part.samples) - len(damaged), "split": part.name, "notes": notes}


def decoded(
    samples: Iterable[Sample], notes: list[Note], bits: int | None = None
) -> Iterator[tuple[Sample, np.ndarray]]:
    """Each sample with its RGB pixels. One that is damaged is reported and added to `notes` instead."""
    return _readable(samples, notes, lambda path: read_rgb(path, bits))


def _readable(samples: Iterable[Sample], notes: list[Note], read: Callable[[Path], T]) -> Iterator[tuple[Sample, T]]:
    """The next image is decoded while the caller works on this one."""

    def attempt(sample: Sample) -> tuple[Sample, T | YolortError]:
        try:
            return sample, read(sample.image)
        except YolortError as error:
            return sample, error

    for sample, pixels in map_ahead(attempt, samples, 1):
        if isinstance(pixels, DepthError):  # the image is sound, and the user can give its depth
            raise pixels
        if isinstance(pixels, YolortError):
            log.warning(f"Not scored: {pixels}")
            notes.append(Note.of(sample.image, f"image dropped: {pixels}", dropped=True))
        else:
            yield sample, pixels


def _image_loss(
    detector: Detector, sample: Sample, frame: Frame, config: LossConfig | AlignedLossConfig
) -> dict[str, Any]:
    known = ~sample.crowd & (sample.class_id < detector.spec.classes)
    loss = detector.loss(frame, np.column_stack([sample.class_id, sample.xyxy])[known], config)
    terms = dict(zip(("box", "objectness", "class"), loss.terms[0].tolist(), strict=True))
    counts = {"boxes": int(known.sum()), "moved": int(loss.moved), "lost": int(loss.lost + loss.invalid)}
    return {"image": str(sample.image), "loss": float(loss.total), **terms, **counts}


def _worst_first(losses: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """By the loss beyond what is usual for so many boxes. By the loss itself, crowded images would always lead."""
    usual = float(np.median([entry["loss"] / entry["boxes"] for entry in losses if entry["boxes"]] or [0]))
    rated = (entry | {"excess": entry["loss"] - usual * entry["boxes"]} for entry in losses)
    return sorted(rated, key=lambda entry: -entry["excess"])
