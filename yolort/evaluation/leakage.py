"""Choosing the images to score, so that none was trained on unless the user names its split."""

import itertools
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import read_lines, write_text
from yolort.common.runs import BEST, TRAINED_ON
from yolort.data.dataset import Dataset
from yolort.data.duplicates import fingerprint, repeated_in
from yolort.data.hold_out import HELD_OUT, TooFewImagesError
from yolort.data.paths import exists
from yolort.data.report import log_dataset, log_split
from yolort.data.split import Sample, Split
from yolort.detector import Detector

_FULL_LIST = "see --json."


def record_training_images(run: Path, train: Split) -> None:
    """Keep a fingerprint of each training image beside the run's checkpoints."""
    write_text(run / TRAINED_ON, "".join(f"{fingerprint(sample.image)}\n" for sample in train.samples))


def checkpoint_of(detector: Detector) -> Path | None:
    """The checkpoint that a plan was built from, which may be gone by now. None for other kinds of model."""
    try:
        words = shlex.split(str(detector.info.command))
    except ValueError:  # a TensorRT engine keeps only the start of a long command
        return None
    options = dict(itertools.pairwise(words))
    if not (source := options.get("--weights") or options.get("--model")):
        return None
    places = [folder / source for folder in (Path.cwd(), detector.path.parent)]
    path = next(filter(exists, places), places[0])
    path = path / BEST if path.is_dir() else path
    return path if path.suffix.lower() == ".safetensors" else None


def images_to_score(
    dataset: Dataset, split: str | None, seed: int, checkpoint: Path | None, names: Sequence[str]
) -> Split:
    """The split that was asked for, or else the images that the model from `checkpoint` has not seen. All is logged."""
    log_dataset(dataset, _FULL_LIST)
    if split is None:
        part = _unseen(dataset, seed, checkpoint, names)
    else:
        part = _held_out(dataset, seed) if split == HELD_OUT else dataset.read(split)
    log_split(part, _FULL_LIST)
    return replace(part, notes=part.notes + dataset.notes)


def _held_out(dataset: Dataset, seed: int) -> Split:
    train, val = dataset.for_training(seed)
    return replace(val, notes=train.notes) if val.name == HELD_OUT else val


def _unseen(dataset: Dataset, seed: int, checkpoint: Path | None, names: Sequence[str]) -> Split:
    part = dataset.read(dataset.validation_split)
    # A run knows exactly what it trained on.
    has_record = False
    if checkpoint and (has_record := (record := checkpoint.with_name(TRAINED_ON)).is_file()):
        trained = {line for _, line in read_lines(record, limits.ANNOTATION_BYTES)}
        unseen = [sample for sample in part.samples if fingerprint(sample.image) not in trained]
        if len(unseen) < len(part.samples):
            return _narrowed(dataset, part, unseen)
    # For any other model, the dataset's own splits have to tell.
    if part.name == dataset.training_split:
        if part.name in ("val", "test"):
            return part
        if checkpoint and not has_record and set(part.names) <= set(names):
            return _held_out_if_possible(dataset, part, seed)
        log.info(f"The dataset has no validation split, so all {len(part.samples):,} images are scored.")
        return part
    if part.name == "val":
        return _held_out_if_possible(dataset, part, seed) if dataset.why_held_out else part
    repeated = repeated_in([sample.image for sample in part.samples], dataset.listings[dataset.training_split].images)
    if len(repeated) == len(part.samples):
        return _held_out_if_possible(dataset, part, seed)
    return _narrowed(dataset, part, [one for one in part.samples if one.image not in repeated]) if repeated else part


def _held_out_if_possible(dataset: Dataset, part: Split, seed: int) -> Split:
    try:
        held = _held_out(dataset, seed)
    except TooFewImagesError:
        log.warning(f"There are too few photos to hold any out, so {part.name!r} is scored though it is for training.")
        return part
    log.info(f"Scoring what training holds out. --split {part.name} scores all {len(part.samples):,} images.")
    return held


def _narrowed(dataset: Dataset, part: Split, unseen: list[Sample]) -> Split:
    if not any(len(sample.xyxy) for sample in unseen):
        raise YolortError(
            f"{dataset.path}: the model was trained on every labelled image of {part.name!r}."
            f" Give other images, or score these all the same with --split {part.name}."
        )
    log.info(f"Leaving out {len(part.samples) - len(unseen):,} training images. --split {part.name} scores them too.")
    return replace(part, name=HELD_OUT, samples=unseen)
