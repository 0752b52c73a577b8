"""The plots of `yolort val`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic_together
from yolort.core.detections import Detections
from yolort.data.split import Sample
from yolort.drawing.charts import Chart, save_chart_grid, save_charts, save_matrix
from yolort.drawing.sheets import save_pairs
from yolort.evaluation.thresholds import BACKGROUND, Sweep, confusions
from yolort.images import read_rgb
from yolort.metrics.classes import Matched
from yolort.metrics.curves import class_curves

_FILES = "confusion-matrix.png", "f1.png", "precision-recall.png", "worst-images.jpg"
_NAMED_LINES = 9  # in one chart; more cannot be told apart by colour
_MOST_CLASSES = 100  # in the matrix and in the grid of curves
_WORST_IMAGES = 8
_RECALL = np.linspace(0, 1, 201)


def plot_paths(folder: StrPath) -> list[Path]:
    if Path(folder).exists() and not Path(folder).is_dir():
        raise YolortError(f"{folder}: is a file. Name a folder for the plots.")
    return [Path(folder, name) for name in _FILES]


def save_plots(
    folder: StrPath,
    matched: Matched,
    scored: Sequence[Detections],
    kept: Sequence[Detections],
    sweeps: tuple[Sweep, dict[int, Sweep]],
    default_conf: float,
    bits: int | None = None,
) -> None:
    """`scored` are the detections that AP counts, and `kept` are those above `default_conf`."""
    by_image = [confusions(sample, found) for sample, found in zip(matched.samples, kept, strict=True)]
    with atomic_together(*plot_paths(folder)) as (matrix, f1, curves, worst):
        _save_confusions(matrix, matched.names, by_image, default_conf)
        _save_f1(f1, matched.names, *sweeps)
        save_curves(curves, matched, scored)
        _save_worst(worst, matched, kept, by_image, default_conf, bits)


def save_curves(path: StrPath, matched: Matched, found: Sequence[Detections]) -> None:
    """Precision against recall: one chart for a few classes, and a small chart each, best first, for many."""
    curves = {k: curve for k, (curve,) in class_curves(matched.samples, found).items()}
    lines = {
        k: (f"{matched.names[k]} {one.area():.3f}", _RECALL, one.precision_at(_RECALL)) for k, one in curves.items()
    }
    mean_ap = np.mean([curve.area() for curve in curves.values()])
    mean = f"mean {mean_ap:.3f}", _RECALL, np.mean([y for *_, y in lines.values()], axis=0)
    axes = "recall at IoU 0.5", "precision"
    if len(curves) <= _NAMED_LINES:
        save_charts(path, Chart(*axes, [*lines.values(), mean], unit_square=True))
        return
    boxes = Counter(k for sample in matched.samples for k in sample.class_id.tolist() if k in curves)
    shown = sorted((k for k, _ in boxes.most_common(_MOST_CLASSES)), key=lambda k: -curves[k].area())
    save_chart_grid(path, Chart(*axes, [mean, *(lines[k] for k in shown)], unit_square=True))


def _save_f1(path: Path, names: Sequence[str], overall: Sweep, by_class: dict[int, Sweep]) -> None:
    def label(name: str, sweep: Sweep) -> str:
        best = sweep.best()
        return name if best is None else f"{name}: {sweep.f1[best]:.2f} at {sweep.conf[best]:g}"

    conf = overall.conf
    together = [(label("F1", overall), conf, overall.f1), ("precision", conf, overall.precision)]
    commonest = sorted(by_class, key=lambda k: -by_class[k].boxes)[:_MOST_CLASSES]
    named = commonest if len(commonest) <= _NAMED_LINES else commonest[:5]
    classes = [(label(names[k], by_class[k]) if k in named else "", conf, by_class[k].f1) for k in commonest]
    save_charts(
        path,
        Chart("confidence threshold", "all classes", [*together, ("recall", conf, overall.recall)], unit_square=True),
        Chart("confidence threshold", "F1 by class", classes, unit_square=True),
    )


def _save_confusions(path: Path, names: Sequence[str], by_image: Sequence[Counter], conf: float) -> None:
    pairs, involved = Counter[tuple[int, int]](), Counter[int]()
    for image in by_image:
        pairs.update(image)
    for pair, count in pairs.items():
        involved.update({k: count for k in pair if k != BACKGROUND})
    shown = sorted(k for k, _ in involved.most_common(_MOST_CLASSES))
    labels = [names[k] for k in shown] + (["(other classes)"] if len(involved) > len(shown) else []) + ["(background)"]
    position = {k: at for at, k in enumerate(shown)} | {BACKGROUND: len(labels) - 1}
    counts = np.zeros((len(labels), len(labels)), int)
    for (true_class, detected), count in pairs.items():
        counts[position.get(true_class, len(shown)), position.get(detected, len(shown))] += count
    save_matrix(path, counts, labels, "ground truth", f"detected above {conf:g}")


def _ground_truth(sample: Sample, names: Sequence[str]) -> Detections:
    marks = np.where(sample.crowd, " (crowd)", np.where(sample.difficult, " (difficult)", ""))
    labels = [names[k] + mark for k, mark in zip(sample.class_id, marks, strict=True)]
    return Detections(sample.xyxy, np.full(len(labels), np.nan), sample.class_id, labels)


def _save_worst(
    path: Path, matched: Matched, kept: Sequence[Detections], by_image: Sequence[Counter], conf: float, bits: int | None
) -> None:
    mistakes = [sum(count for (true, detected), count in pairs.items() if true != detected) for pairs in by_image]

    def pair(index: int) -> tuple[np.ndarray, tuple[str, Detections], tuple[str, Detections]]:
        sample, pairs = matched.samples[index], by_image[index]
        missed = sum(count for (_, detected), count in pairs.items() if detected == BACKGROUND)
        false = sum(count for (true, _), count in pairs.items() if true == BACKGROUND)
        caption = f"above {conf:g}: {missed} missed, {false} false, {mistakes[index] - missed - false} of a wrong class"
        truth = f"ground truth of {sample.image.name}", _ground_truth(sample, matched.names)
        return read_rgb(sample.image, bits), truth, (caption, kept[index])

    save_pairs(path, map(pair, np.argsort(np.negative(mistakes), kind="stable")[:_WORST_IMAGES].tolist()))
