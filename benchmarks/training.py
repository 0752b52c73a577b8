"""What YOLOv2's further ways to train gain, each against a control, on generated images.

python -m benchmarks.training {joint,stages} [--seed N]
"""

import argparse
import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import yolort
from yolort.core.detections import Detections
from yolort.data.dataset import open_dataset
from yolort.demo.scenes import NAMES, Scene, background, paint, place_shapes, write_dataset
from yolort.images import write_image
from yolort.metrics.curves import class_curves
from yolort.models.darknet.builtin import builtin_sections
from yolort.models.darknet.cfg import render_cfg
from yolort.training.train import Trained

TREE = "shape\n  disc\n  polygon\n    square\n    triangle\n"
UNBOXED = "triangle"
MARKED = tuple(f"{shape} with {mark}" for shape in NAMES for mark in (*NAMES, "nothing"))


def scene(random: np.random.Generator, classes: Sequence[int], marked: bool = False) -> Scene:
    """Shapes of these classes of `NAMES`; or of `MARKED`, where a dark shape inside tells them apart further."""
    rgb, objects = background(random), []
    for place in place_shapes(random, int(random.integers(3, 6))):
        class_id = int(random.choice(classes))
        kind, mark = divmod(class_id, len(NAMES) + 1) if marked else (class_id, len(NAMES))
        shape = replace(place, class_id=kind)
        paint(rgb, shape, shape.outline())
        if mark < len(NAMES):
            inner = replace(shape, class_id=mark, radius=0.4 * shape.radius, colour=(20, 20, 20))
            paint(rgb, inner, inner.outline())
        objects.append((class_id, shape.outline()))
    return rgb, objects


def write_class_folders(folder: Path, names: Sequence[str], each: int, draw: Callable[..., Scene], seed: int) -> Path:
    random = np.random.default_rng([seed, 1])
    for class_id, name in enumerate(names):
        for index in range(each):
            write_image(folder / name / f"{class_id}-{index}.jpg", draw(random, [class_id])[0])
    return folder


def narrow(folder: Path, name: str, divisor: int = 8) -> Path:
    """The cfg of a built-in model with fewer filters."""
    sections = [
        section.changed(filters=max(8, section.integer("filters", 1) // divisor))
        if section.flag("batch_normalize")
        else section
        for section in builtin_sections(name)
    ]
    (path := folder / f"{name}.cfg").write_text(render_cfg(sections))
    return path


def joint(
    folder: Path, model: Path | None = None, images: int = 200, epochs: int = 10, **settings: Any
) -> dict[str, dict[str, float]]:
    """Triangles are never boxed in training. The control has the same tree and steps, and sees no triangle."""
    seed, boxed = settings.get("seed", 0), [k for k, name in enumerate(NAMES) if name != UNBOXED]
    counts = {"train": images, "val": images // 8}
    data = write_dataset(folder / "boxes", counts, seed, draw=functools.partial(scene, classes=boxed))
    test = write_dataset(folder / "test", {"test": 60}, seed + 1000)
    classes = write_class_folders(folder / "classes", NAMES, images // 2, scene, seed)
    (tree := folder / "tree.txt").write_text(TREE)
    results = {}
    for name, class_images in ("joint", classes), ("control", None):
        run = yolort.train(
            data, model, out=folder / name, tree=tree, class_images=class_images, epochs=epochs, **settings
        )
        yolort.build(plan := folder / f"{name}.plan", run.best)
        results[name] = {row["name"]: row["ap50"] for row in yolort.evaluate(plan, test, "test")["classes"]}
        results[name]["named"] = _found_and_named(plan, test)
    return results


def _found_and_named(plan: Path, test: Path) -> float:
    """The share of the triangles that a `Detector` at its defaults boxes, with an IoU of 0.5, and calls a triangle."""
    samples = open_dataset(test).read("test").samples
    with yolort.Detector(plan) as detector:
        found = [
            Detections(
                one.xyxy, one.confidence, np.array([NAMES.index(n) if n in NAMES else -1 for n in one.class_name])
            )
            for one in detector([sample.image for sample in samples])
        ]
    return float(class_curves(samples, found)[NAMES.index(UNBOXED)][0].recall.max(initial=0))


def stages(
    folder: Path,
    models: tuple[Path, Path] | None = None,
    sizes: tuple[int, int, str] = (224, 448, "416x320"),
    epochs: tuple[int, int, int] = (10, 1, 20),
    each: int = 100,
    **settings: Any,
) -> dict[str, dict[str, float]]:
    """A classifier, its fine-tuning at twice the size, and a detector from it. The control starts at random."""
    classifier, detector = models or (narrow(folder, "darknet19"), narrow(folder, "yolov2"))
    seed, draw = settings.get("seed", 0), functools.partial(scene, marked=True)
    classes = write_class_folders(folder / "classes", MARKED, each, draw, seed)
    draw = functools.partial(draw, classes=range(len(MARKED)))
    data = write_dataset(folder / "boxes", {"train": 80, "val": 60}, seed, MARKED, draw)
    train: Callable[..., Trained] = functools.partial(yolort.train, **settings)
    low = train(classes, classifier, out=folder / "low", size=sizes[0], epochs=epochs[0])
    high = train(classes, low, out=folder / "high", size=sizes[1], epochs=epochs[1])
    results = {"low": low.scores, "high": high.scores}
    for name, weights in ("pretrained", high), ("control", None):
        results[name] = train(data, detector, weights, out=folder / name, size=sizes[2], epochs=epochs[2]).scores
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=("joint", "stages"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        experiment = joint if arguments.experiment == "joint" else stages
        print(json.dumps(experiment(Path(folder), seed=arguments.seed), indent=1))


if __name__ == "__main__":
    main()
