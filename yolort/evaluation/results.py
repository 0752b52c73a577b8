"""Detections as COCO's results JSON, with the ids that the dataset gives its images and classes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, compact_json, write_text
from yolort.common.replacing import check_replaceable
from yolort.core.detections import Detections
from yolort.core.rotated import corners_of
from yolort.data.dataset import Dataset
from yolort.data.formats.coco import read_categories, read_document
from yolort.data.split import Sample
from yolort.metrics.classes import Matched

# How `write_results` begins a file: with no spaces, and with its keys in this order.
_SIGNATURE = (
    rb'\[\]\n\Z|\[\{"image_id":.+?,"category_id":.+?,"bbox":\[[-+.,e\d]+\],"score":[-+.e\d]+'
    rb'(\}|,"(segmentation|keypoints)":)'
)


class Ids(NamedTuple):
    """How the ground truth refers to one image."""

    image: int | str
    categories: dict[int, int | str]  # by the model's class id
    size: tuple[float, float]  # the width and height at which it was labelled


def check_results_path(path: StrPath) -> None:
    """Results replace earlier results, and nothing else: the name is easily taken for that of the dataset's JSON."""
    check_replaceable(path, _SIGNATURE, "a file of COCO results", "Name another file, such as results.json.")


def dataset_ids(dataset: Dataset, split: str, matched: Matched) -> dict[Path, Ids]:
    """A COCO dataset's own ids. In any other, an image's id is its name, and a class's is its number."""
    ids: dict[Path, Ids] = {}
    for name in sorted(dataset.listings, key=lambda name: name != split):
        listing = dataset.listings[name]
        if samples := [one for one in matched.samples if one.image in listing.images and one.image not in ids]:
            for path in sorted(path for path in listing.others if path.suffix.lower() == ".json"):
                ids |= _coco_ids(path, samples, matched)
    if ids:
        return ids
    names: list[Any] = [sample.image.stem for sample in matched.samples]
    if all(name.isdecimal() for name in names):
        names = list(map(int, names))
    if len(set(names)) < len(names):
        names = [str(sample.image) for sample in matched.samples]
    categories = _by_model_class(matched, range(len(matched.of_dataset)))
    return {one.image: Ids(name, categories, one.size) for one, name in zip(matched.samples, names, strict=True)}


def _by_model_class(matched: Matched, category_ids: Sequence[Any]) -> dict[int, Any]:
    """Of several categories that are scored as one class, the first."""
    return dict(reversed(list(zip(matched.of_dataset.tolist(), category_ids, strict=False))))


def _coco_ids(path: Path, samples: Sequence[Sample], matched: Matched) -> dict[Path, Ids]:
    document = read_document(path)
    if not isinstance(document, dict) or "annotations" not in document:  # a list of classes, beside other labels
        return {}
    as_written = {str(entry["id"]): entry["id"] for entry in document["categories"]}
    category_ids = [as_written[key] if key in as_written else int(key) for key in read_categories(path)]
    categories, by_stem = _by_model_class(matched, category_ids), defaultdict(list)
    for entry in document["images"]:
        written = str(entry["file_name"]).replace("\\", "/")
        for spelling in map(PurePosixPath, {written, unquote(written)}):
            by_stem[spelling.stem.casefold()].append((spelling, entry))
    ids = {}
    for sample in samples:
        if not (candidates := by_stem[sample.image.stem.casefold()]):
            raise YolortError(
                f"{path}: no image's file_name is {sample.image.name}, so its results would have no id. "
                "Write each file_name as the file is called."
            )
        _, entry = max(candidates, key=lambda candidate: _shared_ending(candidate[0], sample.image))
        stated = float(entry.get("width") or 0), float(entry.get("height") or 0)
        is_scaled = min(stated) > 0 and stated != sample.size[::-1]
        ids[sample.image] = Ids(entry["id"], categories, stated if is_scaled else sample.size)
    return ids


def _shared_ending(written: PurePosixPath, image: Path) -> tuple[int, int]:
    """How many last parts two paths share. Among equals, the shorter path has less that differs."""
    same = [a == b for a, b in zip(reversed(written.parts), reversed(image.parts), strict=False)]
    return [*same, False].index(False), -len(written.parts)


def _shape(found: Detections, row: int, size: tuple[float, float]) -> dict[str, Any]:
    """A detection's mask, keypoints or rotated corners, in an image that was labelled at `size`."""
    scale = np.divide(size, found.frame_size or size)
    if found.keypoints is not None:
        return {"keypoints": (found.keypoints[row] * (*scale, 1)).ravel().tolist()}
    if found.xywhr is not None:
        return {"segmentation": [(corners_of(found.xywhr[row]) * scale).ravel().tolist()]}
    if found.cropped_masks is None or found.frame_size is None:
        return {}
    from pycocotools import mask as coco

    width, height = map(int, size)
    if size == found.frame_size:
        encoded = coco.frPyObjects(found.cropped_masks.rle(row, found.frame_size), height, width)
    else:
        polygon = (found.cropped_masks.polygon(row) * scale).ravel().tolist() or [0] * 6
        (encoded,) = coco.frPyObjects([polygon], height, width)
    return {"segmentation": {"size": [height, width], "counts": encoded["counts"].decode()}}


def write_results(path: StrPath, ids: dict[Path, Ids], samples: Sequence[Sample], found: Sequence[Detections]) -> None:
    """Detections of a class that the dataset lacks have no category, and are left out."""
    entries = []
    for sample, one in zip(samples, found, strict=True):
        image, categories, size = ids[sample.image]
        xyxy = one.xyxy * np.tile(np.divide(size, sample.size), 2)
        boxes = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
        entries += [
            {"image_id": image, "category_id": categories[k], "bbox": box, "score": score} | _shape(one, row, size)
            for row, (k, box, score) in enumerate(
                zip(one.class_id.tolist(), boxes.tolist(), one.confidence.tolist(), strict=True)
            )
            if k in categories
        ]
    write_text(path, compact_json(entries) + "\n")
