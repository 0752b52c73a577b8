"""Scoring a plan on a dataset."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import StrPath
from yolort.core.detections import Detections
from yolort.core.frame import Frame
from yolort.core.options import Options
from yolort.core.spec import Spec
from yolort.data.dataset import open_class_folders, open_dataset
from yolort.data.split import Note, Sample
from yolort.detector import Detector
from yolort.drawing.charts import Chart, check_chart_path, save_charts
from yolort.evaluation.classes import Matched, match_classes
from yolort.evaluation.coco import coco_scores
from yolort.evaluation.curves import Curve, class_curves
from yolort.evaluation.unseen import checkpoint_of, images_to_score
from yolort.images import read_rgb
from yolort.ops.loss_config import LossConfig, loss_config

CONF, IOU = 0.005, 0.45  # what Darknet scores with
_NAMED_CURVES = 10


def scoring_iou(spec: Spec) -> float:
    return IOU if spec.postprocessing.nms else 1.0


def evaluate(
    plan: StrPath | Detector,
    data: StrPath,
    split: str | None = None,
    *,
    conf: float = CONF,
    iou: float | None = None,
    max_det: int | None = None,
    loss: str | None = None,
    curves: StrPath | None = None,
    device: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Run a plan on a split, and return the report that `yolort val --json` writes. Scores are from 0 to 1.

    Args:
        plan: or a classifier's checkpoint or .cfg, whose top-1 and top-5 are scored on a folder for each class.
        split: by default the validation images, and none that was trained on. "held-out" is what training
            held out, with that `seed`.
        max_det: the most detections an image; by default the detector's own.
        loss: a preset or "default", to list the images by their loss as well.
        curves: an image file for the precision-recall curves.
    """
    check_chart_path(curves)
    if not isinstance(plan, Detector) and Path(plan).suffix.lower() in (".safetensors", ".cfg"):
        if loss or curves:
            raise YolortError(
                f"{plan}: the loss and the curves are for a detector's plan. Build one, or leave them out."
            )
        return _evaluate_classifier(plan, data, split, seed, device)
    with contextlib.ExitStack() as stack:
        detector = plan if isinstance(plan, Detector) else stack.enter_context(Detector(plan, device=device))
        config = loss_config(loss, detector.spec) if loss else None
        part = images_to_score(open_dataset(data), split, seed, checkpoint_of(detector), detector.names)
        matched = match_classes(detector.spec.names, part)
        subset = matched.labelled_classes() if detector.spec.tree else None
        iou = scoring_iou(detector.spec) if iou is None else iou
        options: Options = {"conf": conf, "iou": iou, "subset": subset, "multi_label": True}
        if max_det is not None:
            options["max_det"] = max_det
        cut: list[Sample] = []
        samples, found, losses, notes = [], [], [], list(part.notes)
        bar = stack.enter_context(progress())
        for sample, rgb in decoded(bar.track(matched.samples, description="scoring"), notes):
            seen = detector(Frame("rgb", (rgb,)), **options)
            cut += [sample] if seen.truncated else []
            samples.append(sample)
            found.append(replace(seen, class_id=matched.of_model[seen.class_id]))
            if config:
                losses.append(_image_loss(detector, sample, rgb, config))
        _warn_of_crowds(cut, detector.settings(**options).max_det)
    report = score(replace(matched, samples=samples), found, curves)
    report |= {"split": part.name, "conf": conf, "iou": iou, "truncated_images": len(cut)}
    report |= {"notes": [note._asdict() for note in notes]}
    if loss:
        report["loss"] = float(np.mean([entry["loss"] for entry in losses]))
        report["loss_by_image"] = _worst_first(losses)
    return report


def _warn_of_crowds(cut: Sequence[Sample], max_det: int) -> None:
    """At a low threshold many images reach the cap, which costs recall only where their objects are many."""
    if crowded := [sample for sample in cut if 3 * len(sample.xyxy) > max_det]:
        log.warning(
            f"{len(crowded)} crowded images, such as {crowded[0].image}, reached the cap of {max_det:,} detections, "
            "which may cost recall. Raise --max-det, here and when detecting."
        )


def _evaluate_classifier(
    path: StrPath, data: StrPath, split: str | None, seed: int, device: str | None
) -> dict[str, Any]:
    from yolort.evaluation.in_torch import top_scores, torch_device
    from yolort.models.load import is_classifier, load_model

    if not is_classifier(path, None):
        raise YolortError(f"{path}: is a detector's model, not a plan. Build one: yolort build engine.plan --model ...")
    model = load_model(path).to(torch_device(device))
    checkpoint = Path(path) if Path(path).suffix.lower() == ".safetensors" else None
    part = images_to_score(open_class_folders(data), split, seed, checkpoint, model.spec.names)
    matched, damaged = match_classes(model.spec.names, part), list[Note]()
    with progress() as bar:
        images = decoded(bar.track(matched.samples, description="scoring"), damaged)
        scores = top_scores(model, images, matched.of_model)
    notes = [note._asdict() for note in part.notes + damaged]
    return {**scores, "images": len(part.samples) - len(damaged), "split": part.name, "notes": notes}


def decoded(samples: Iterable[Sample], notes: list[Note]) -> Iterator[tuple[Sample, np.ndarray]]:
    """Each sample with its RGB pixels. One that is damaged is reported and added to `notes` instead."""
    for sample in samples:
        try:
            rgb = read_rgb(sample.image)
        except YolortError as error:
            log.warning(f"Not scored: {error}")
            notes.append(Note.of(sample.image, f"image dropped: {error}", dropped=True))
        else:
            yield sample, rgb


def _image_loss(detector: Detector, sample: Sample, rgb: np.ndarray, config: LossConfig) -> dict[str, Any]:
    known = ~sample.crowd & (sample.class_id < detector.spec.classes)
    loss = detector.loss(rgb, np.column_stack([sample.class_id, sample.xyxy])[known], config, color="rgb")
    terms = dict(zip(("box", "objectness", "class"), loss.terms[0].tolist(), strict=True))
    counts = {"boxes": int(known.sum()), "moved": int(loss.moved), "lost": int(loss.lost + loss.invalid)}
    return {"image": str(sample.image), "loss": float(loss.total), **terms, **counts}


def _worst_first(losses: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """By the loss beyond what is usual for so many boxes. By the loss itself, crowded images would always lead."""
    usual = float(np.median([entry["loss"] / entry["boxes"] for entry in losses if entry["boxes"]] or [0]))
    rated = (entry | {"excess": entry["loss"] - usual * entry["boxes"]} for entry in losses)
    return sorted(rated, key=lambda entry: -entry["excess"])


def score(matched: Matched, found: Sequence[Detections], curves: StrPath | None = None) -> dict[str, Any]:
    """COCO's and VOC's scores for one `Detections` an image. Means are over the classes that have boxes."""
    samples = matched.samples
    counted = [sample.class_id[~(sample.crowd | sample.difficult)] for sample in samples]
    if not sum(map(len, counted)):
        raise YolortError(
            "no box is left to score: all are crowds, difficult, or in unreadable images. Check the data."
        )
    boxes = np.bincount(np.concatenate(counted))
    by_class = {k: at_each[0] for k, at_each in class_curves(samples, found).items()}
    summary, coco = coco_scores(samples, found, list(by_class))
    classes: list[dict[str, Any]] = [
        {"name": matched.names[k], "boxes": int(boxes[k]), **coco[k], "voc07": curve.sampled(11), "voc12": curve.area()}
        for k, curve in by_class.items()
    ]
    if curves is not None:
        _draw_curves(curves, [(matched.names[k], curve) for k, curve in by_class.items()])
    return {
        **summary,
        **{name: float(np.mean([entry[name] for entry in classes])) for name in ("voc07", "voc12")},
        "images": len(samples),
        "boxes": int(boxes.sum()),
        "classes": classes,
        "unknown_classes": matched.unknown,
    }


def _draw_curves(path: StrPath, curves: Sequence[tuple[str, Curve]]) -> None:
    recall = np.linspace(0, 1, 201)
    lines = [
        (f"{name} {curve.area():.3f}" if len(curves) <= _NAMED_CURVES else "", recall, curve.precision_at(recall))
        for name, curve in curves
    ]
    mean = f"mean {np.mean([curve.area() for _, curve in curves]):.3f}", recall, np.mean([y for *_, y in lines], axis=0)
    save_charts(path, Chart("recall at IoU 0.5", "precision", [*lines, mean], unit_square=True))
