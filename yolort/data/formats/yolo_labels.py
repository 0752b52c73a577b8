"""An image's text file of `class x y width height` lines: where it lies, and what it says."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import files_under, read_lines
from yolort.data.paths import folded
from yolort.data.split import Collector, Label, number, whole_number

# The first line of a data.yaml whose splits are only there because other tools require them.
ONE_SPLIT = "# yolort reads train and val as one split. Delete this line to keep them apart."
IMAGE_FOLDERS = ("images", "jpegimages", "raw")
_COLUMNS = "class x y width height"
_BODY_SHARE = 0.53  # of a box, which stands for the area that keypoints are scored by
_NO_FRACTION = 2  # a box may reach past its image, but not to twice the image's size


def label_folders(folder: Path) -> Iterator[Path]:
    """Where the labels of the images in `folder` may be. Only a whole part of the path is ever replaced."""
    for position in reversed(range(len(folder.parts))):
        if folder.parts[position].lower() in IMAGE_FOLDERS:
            for labels in ("labels", "Labels", "LABELS"):
                yield Path(*folder.parts[:position], labels, *folder.parts[position + 1 :])
            break
    yield folder
    if folder.name.lower().startswith("images"):
        yield folder.with_name("labels" + folder.name[len("images") :])
    yield folder.parent / "labels"


class LabelFiles:
    """Finds the label file of each image, listing each folder once."""

    def __init__(self) -> None:
        self._in_place: dict[Path, dict[str, Path]] = {}
        self._for_folder: dict[Path, list[dict[str, Path]]] = {}

    def of(self, image: Path) -> Path | None:
        if image.parent not in self._for_folder:
            self._for_folder[image.parent] = [self._by_stem(place) for place in label_folders(image.parent)]
        stems = image.stem, folded(image.stem)
        return next((files[stem] for files in self._for_folder[image.parent] for stem in stems if stem in files), None)

    def _by_stem(self, place: Path) -> dict[str, Path]:
        if place not in self._in_place:
            files = [path for path in files_under(place, depth=0) if path.suffix.lower() == ".txt"]
            self._in_place[place] = {folded(path.stem): path for path in files} | {path.stem: path for path in files}
        return self._in_place[place]


def read_labels(path: Path, out: Collector) -> Iterator[Label]:
    """Boxes in fractions of the image. A polygon gives the box around it, and keypoints follow a box."""
    rows = [(f"{path}:{line}", fields) for line, text in read_lines(path) if (fields := text.split("#")[0].split())]
    if out.points:
        yield from (_pose(fields, out.points, where) for where, fields in rows)
        return
    # A tracker's score and id make a line as long as a triangle's. Only an id is a whole number on every line.
    if rows and all(len(fields) == 7 and any(f.lstrip("-").isdecimal() for f in fields[5:]) for _, fields in rows):
        raise YolortError(
            f"{rows[0][0]}: has 7 values, which look like '{_COLUMNS} score id'. Remove the last two columns,"
            " or write a triangle's corners with decimals."
        )
    for where, fields in rows:
        if len(fields) < 5 or len(fields) % 2 == 0:
            raise YolortError(
                f"{where}: has {len(fields)} values. Write '{_COLUMNS}' with spaces between, and no score or id."
            )
        class_id, values = whole_number(fields[0], where), [number(field, where) for field in fields[1:]]
        if len(values) == 4:
            yield Label(where, class_id, _box(values, where))
        else:
            yield Label(where, class_id, _box_around(values, where), outline=[np.reshape(values, (-1, 2))])
            if not out.wants_outlines:
                out.note(where, "polygon replaced by the box around it")


def _pose(fields: list[str], points: int, where: str) -> Label:
    """A point is x and y, and perhaps its visibility. Without that, a point at 0, 0 or before it is not labelled."""
    if len(fields) - 5 not in (0, 2 * points, 3 * points):
        raise YolortError(
            f"{where}: has {len(fields)} values, and the model has {points} keypoints. Write '{_COLUMNS}', and then"
            " 'x y' or 'x y visibility' for each point."
        )
    values = [number(field, where) for field in fields[1:]]
    label = Label(where, whole_number(fields[0], where), _box(values[:4], where))
    if len(values) == 4:
        return label
    keypoints = np.reshape(values[4:], (points, -1))
    if not (abs(keypoints[:, :2]) < _NO_FRACTION).all():
        raise YolortError(
            f"{where}: its keypoints look like pixels. Write them as fractions of the image, from 0 to 1."
        )
    if keypoints.shape[1] == 2:
        keypoints = np.column_stack([keypoints, (keypoints > 0).any(1)])
    return label._replace(keypoints=keypoints, area=_BODY_SHARE * values[2] * values[3])


def _box(values: list[float], where: str) -> tuple[float, ...]:
    x, y, w, h = values
    if _NO_FRACTION <= max(w, h) < math.inf:
        raise YolortError(
            f"{where}: the values look like pixels or percentages. Write '{_COLUMNS}' with the centre and the size"
            " as fractions of the image, from 0 to 1."
        )
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2


def _box_around(values: list[float], where: str) -> tuple[float, ...]:
    if not all(-1 < value < _NO_FRACTION for value in values):
        raise YolortError(
            f"{where}: is neither '{_COLUMNS}' nor a polygon from 0 to 1: the values look like pixels, or like a"
            " score, an id or keypoints after the box. Write only the box, in fractions of the image."
        )
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)
