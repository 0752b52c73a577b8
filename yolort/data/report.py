"""Telling the user what was read."""

from collections import defaultdict

from yolort.common.console import log
from yolort.data.dataset import Dataset
from yolort.data.split import Split

SHOWN = 20


def log_dataset(dataset: Dataset, full_list: str) -> None:
    """Log the format, every split, and the number of files that are not used for each reason."""
    log.info(f"{dataset.path}: {dataset.format}")
    log.info("Splits: " + ", ".join(f"{name} ({len(one.images):,} images)" for name, one in dataset.listings.items()))
    by_reason = defaultdict(list)
    for note in dataset.notes:
        by_reason[note.what].append(note.where)
    for reason, (first, *others) in by_reason.items():
        if others:
            log.warning(f"  {len(others) + 1:,} files, such as {first}: {reason}")
        else:
            log.warning(f"  {first}: {reason}")
    if len(dataset.notes) > len(by_reason):
        log.warning(f"  For each file, {full_list}")


def log_split(split: Split, full_list: str) -> None:
    """Log the counts and the first notes. `full_list` says where the rest are."""
    summary = split.to_json()
    boxes = f" ({summary['images_without_boxes']:,} with no objects), {summary['boxes']:,} boxes" if split.boxed else ""
    log.info(f"{split.name}: {summary['images']:,} images{boxes}")
    counts = [f"{name} {count:,}" for name, count in zip(split.names, split.boxes_per_class(), strict=True)]
    more = f", and {len(counts) - 5 * SHOWN:,} more classes" if len(counts) > 5 * SHOWN else ""
    log.info(f"  {', '.join(counts[: 5 * SHOWN])}{more}")
    if not split.named:
        log.warning("  No class names were found, so the classes are numbered. List them in a classes.txt.")
    # Many files without labels must not push a dropped box out of sight.
    for note in sorted(split.notes, key=lambda note: not note.dropped)[:SHOWN]:
        log.warning(f"  {note.where}: {note.what}")
    if len(split.notes) > SHOWN:
        dropped = sum(note.dropped for note in split.notes)
        log.warning(f"  and {len(split.notes) - SHOWN:,} more, with {dropped:,} dropped in all: {full_list}")
