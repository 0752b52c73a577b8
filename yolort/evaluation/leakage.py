"""Choosing the images to score, so that none was trained on unless the user names its split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.plan import read_record
from yolort.data.dataset import Dataset
from yolort.data.duplicates import fingerprint, repeated_in
from yolort.data.hold_out import HELD_OUT, TooFewImagesError
from yolort.data.report import log_dataset, log_split
from yolort.data.split import Sample, Split

_FULL_LIST = "see --json."


def plan_fingerprints(plan: Path) -> list[str] | None:
    """The fingerprints of a plan's training images, from its record. None for a checkpoint's plan that lacks them."""
    try:
        return read_record(plan)["trained_on"]
    except (YolortError, KeyError):
        log.warning(
            f"{plan}: cannot tell which images the model was trained on, since the plan has no record of them. If "
            "yolort trained it, build the plan again, and keep its .json file beside it."
        )
        return []


def images_to_score(
    dataset: Dataset, split: str | None, seed: int, trained_on: Sequence[str] | None, names: Sequence[str]
) -> Split:
    """The split that was asked for, or else the images that the model has not seen. The choice is logged.

    Args:
        trained_on: the fingerprints of the model's training images. None for a checkpoint that has lost them.
        names: the model's classes.
    """
    log_dataset(dataset, _FULL_LIST)
    if split is None:
        part = _without_leakage(dataset, seed, trained_on, names)
    else:
        part = _held_out(dataset, seed) if split == HELD_OUT else dataset.read(split)
    log_split(part, _FULL_LIST)
    return replace(part, notes=part.notes + dataset.notes)


def _held_out(dataset: Dataset, seed: int) -> Split:
    train, val = dataset.for_training(seed)
    return replace(val, notes=train.notes) if val.name == HELD_OUT else val


def _without_leakage(dataset: Dataset, seed: int, trained_on: Sequence[str] | None, names: Sequence[str]) -> Split:
    part = dataset.read(dataset.validation_split)
    if trained_on is None:
        log.warning("Cannot tell which images the model was trained on, since its checkpoint does not list them.")
    elif trained_on:
        trained = set(trained_on)
        unseen = [sample for sample in part.samples if fingerprint(sample.image) not in trained]
        if len(unseen) < len(part.samples):
            return _narrowed(dataset, part, unseen)
    # No image is known to be a training image, so the dataset's own splits have to tell.
    if part.name == dataset.training_split:
        if part.name in ("val", "test"):
            return part
        if trained_on is None and set(part.names) <= set(names):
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
