"""COCO JSON."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import read_text
from yolort.core.rotated import corners_of
from yolort.data.paths import Finder, data_files
from yolort.data.split import Collector, Label, Outline, Readers, class_name, number, turned_box, whole_number
from yolort.data.split_names import ALL, role, role_of_path
from yolort.images import is_image


def open_files(paths: Sequence[Path], root: Path, keypoints: bool = False) -> Readers:
    """One split for each file, named after the file or its folder. `keypoints` prefers the files of those."""
    # FiftyOne puts labels.json beside each split's images, and keeps the whole of COCO's own files elsewhere.
    fiftyone = [path for path in paths if path.name.lower() == "labels.json" and path.with_name("data").is_dir()]
    poses = [path for path in paths if keypoints and "keypoints" in path.name.lower()]
    paths = fiftyone or poses or [path for path in paths if path.name.lower().startswith("instances")] or paths
    readers: Readers = {}
    for path in paths:
        split = role_of_path(path, root) or role(path.parent.name) or ALL
        if split in readers:
            raise YolortError(f"{root}: several JSON files hold the split {split!r}. Give the path of one, as {path}.")
        readers[split] = functools.partial(_read, path, split, _finder(path, root))
    return readers


def _finder(path: Path, root: Path) -> Finder:
    """The images are under the file's folder, unless that folder is for annotations alone."""
    folder = path.parent
    apart = folder.name.lower().startswith(("annot", "label"))
    apart = apart or (folder != root and not any(map(is_image, data_files(folder))))
    return Finder(folder, folder.parent if apart else folder)


def read_categories(path: Path) -> dict[str, str]:
    """The class names by their ids, where a JSON file lists categories as COCO does."""
    document = read_document(path)
    return _categories(path, document) if isinstance(document, dict) and "categories" in document else {}


def read_document(path: Path) -> Any:
    try:
        return json.loads(read_text(path, limits.ANNOTATION_BYTES))
    except json.JSONDecodeError as error:
        raise YolortError(f"{path}:{error.lineno}: not valid JSON ({error.msg}). Mend it.") from None
    except YolortError:
        raise
    except (RecursionError, ValueError):
        raise YolortError(f"{path}: is nested too deeply or has an endless number. Export it again.") from None


def _categories(path: Path, document: Any) -> dict[str, str]:
    categories = _by_id(path, document, "categories", "name")
    order = sorted(categories, key=lambda key: (len(key), key))  # numeric order, where the ids are numbers
    return {key: class_name(str(categories[key]["name"]), f"{path}: category {key}") for key in order}


def _read(path: Path, split: str, finder: Finder, out: Collector) -> None:
    out.listing.others.add(path)
    document = read_document(path)
    categories = _categories(path, document)
    out.names = dict(enumerate(categories.values()))
    entries = _by_id(path, document, "images", "file_name")
    labels: dict[str, list[Label]] = {key: [] for key in entries}
    if not out.only_listing:
        _read_annotations(path, document, list(categories), labels, out)
    # Label Studio draws on the upright image, but states the size that the file has before its EXIF turn.
    info = document.get("info")
    upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    written = [str(entry["file_name"]) for entry in entries.values()]
    images = finder.images(written, role(split), out.images_by_split)
    for (key, entry), name, image in zip(entries.items(), written, images, strict=True):
        where = f"{path}: image {key}"
        width, height = (whole_number(entry.get(side) or 0, where) for side in ("width", "height"))
        if image:
            out.add(where, image, labels[key], (width, height), upright=upright)
        else:
            out.add_missing(where, name, labels[key], (width, height))


def _read_annotations(
    path: Path, document: Any, categories: list[str], labels: dict[str, list[Label]], out: Collector
) -> None:
    """Add each box to the `labels` of its image."""
    class_ids = {key: k for k, key in enumerate(categories)}
    for index, entry in enumerate(_entries(path, document, "annotations", "image_id", "category_id")):
        where = f"{path}: annotations[{index}]"
        image, category, box = _id(entry["image_id"]), _id(entry["category_id"]), entry.get("bbox")
        if image not in labels:
            out.drop(where, "box", f"no image has the id {image}")
        elif category not in class_ids:
            out.drop(where, "box", f"no category has the id {category}")
        elif not isinstance(box, list) or len(box) != 4:
            out.drop(where, "box", "its bbox is not [x, y, width, height]")
        else:
            x, y, w, h = (number(value, where) for value in box)
            crowd, ignore, area = (number(entry.get(key) or 0, where) for key in ("iscrowd", "ignore", "area"))
            attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else entry
            degrees = number(attributes.get("rotation") or 0, where)
            label = Label(
                where, class_ids[category], turned_box((x, y, x + w, y + h), degrees), ignore > 0, crowd > 0, area
            )
            if out.points and entry.get("keypoints"):
                label = label._replace(keypoints=_keypoints(entry["keypoints"], out.points, where))
            elif out.wants_outlines and degrees:
                label = label._replace(
                    outline=[corners_of(np.array([x + w / 2, y + h / 2, w, h, np.radians(degrees)]))]
                )
            elif out.wants_outlines and entry.get("segmentation"):
                label = label._replace(outline=_outline(entry["segmentation"], where))
            labels[image].append(label)


def _keypoints(values: Any, points: int, where: str) -> np.ndarray:
    if not isinstance(values, list) or len(values) != 3 * points:
        raise YolortError(
            f"{where}: its keypoints are not x, y and visibility for the model's {points} points. Check the file."
        )
    return np.nan_to_num(np.reshape([number(value, where) for value in values], (points, 3)))


def _outline(segmentation: Any, where: str) -> Outline | None:
    match segmentation:
        case [*polygons] if all(isinstance(polygon, list) and len(polygon) % 2 == 0 for polygon in polygons):
            corners = ([number(value, where) for value in polygon] for polygon in polygons if len(polygon) >= 6)
            return [np.reshape(values, (-1, 2)) for values in corners] or None
        case {"size": [int(), int()], "counts": str(text)} if re.fullmatch("[0-o]*[0-O]", text):
            return segmentation
        case {"size": [int(height), int(width)], "counts": [*counts]}:
            if all(isinstance(count, int) and count >= 0 for count in counts) and sum(counts) == height * width:
                return segmentation
    raise YolortError(f"{where}: its segmentation is neither polygons nor a run-length encoding. Mend or remove it.")


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _entries(path: Path, document: Any, section: str, *keys: str) -> list[dict[str, Any]]:
    entries = document.get(section) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise YolortError(
            f"{path}: has no list of {section!r}. Give a COCO file of images, annotations and categories."
        )
    for index, entry in enumerate(entries):
        for key in keys:
            if not isinstance(entry, dict) or entry.get(key) is None:
                raise YolortError(f"{path}: {section}[{index}] has no {key!r}. Add it, or remove the entry.")
    return entries


def _by_id(path: Path, document: Any, section: str, key: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(_entries(path, document, section, "id", key)):
        if found.setdefault(_id(entry["id"]), entry) != entry:
            raise YolortError(f"{path}: {section}[{index}] repeats the id {entry['id']}. Give each its own id.")
    return found
