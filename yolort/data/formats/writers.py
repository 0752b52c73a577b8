"""Adding labelled images to a YOLO, COCO or VOC dataset, laid out as labelling tools import it."""

import abc
import fcntl
import itertools
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias
from xml.etree import ElementTree

import numpy as np

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import (
    atomic,
    atomic_together,
    compact_json,
    files_under,
    read_lines,
    read_text,
    reading,
    write_text,
    writing,
)
from yolort.data.formats.coco import read_categories, read_document
from yolort.data.paths import folded
from yolort.data.split import class_name

LabelFormat: TypeAlias = Literal["yolo", "coco", "voc"]

_INDEX_SECONDS = 30.0  # how often the file that lists the whole dataset is brought up to date


class EncodedImage(NamedTuple):
    content: bytes  # of the image's file
    suffix: str
    size: tuple[int, int]
    xyxy: np.ndarray
    class_id: np.ndarray


class DatasetWriter(abc.ABC):
    """Writes into a folder that is new, empty, or an earlier dataset of the same format and classes.

    No image or label is ever replaced. An image that is there already keeps its labels, and another image of the same
    name gets a number. Nothing is written before the first image.
    """

    title: str
    _IMAGES: str  # their folder
    _CLASSES: str  # the file that names them

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root, self._names = root, [class_name(name, "the model") for name in names]
        self.added = self.kept = 0  # images that were labelled, and that had labels already
        self._lock: int | None = None
        self._images: dict[str, Path] = {}  # by folded stem
        self._labelled: set[str] = set()  # folded stems
        self._unlisted: list[Path] = []  # images that the index may lack
        self._indexed_at = time.monotonic()
        self._check_folder()

    def _is_own_layout(self) -> bool:
        return (self.root / self._CLASSES).is_file()

    def _check_folder(self) -> None:
        if self._is_own_layout():
            if self._stated_names(classes := self.root / self._CLASSES) != self._names:
                raise YolortError(f"{classes}: names other classes than the model. Write the labels to a new folder.")
        elif any(files_under(self.root)):
            raise YolortError(
                f"{self.root}: is not empty, and holds no {self.title} dataset as yolort lays it out. "
                "Write the labels to a new folder."
            )

    def _open(self) -> None:
        with writing(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise YolortError(f"{self.root}: another run is writing labels there. Wait, or use another.") from None
        except OSError:  # some network file systems lock no folders
            pass
        self._lock = lock
        self._check_folder()
        if not (self.root / self._CLASSES).exists():
            self._describe()
        self._images = {folded(path.stem): path for path in files_under(self.root / self._IMAGES, depth=0)}
        self._labelled = {folded(path.stem) for path in self._labelled_files()}

    def add(self, stem: str, image: EncodedImage) -> None:
        if self._lock is None:
            self._open()
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        stem = next(stem for stem in stems if self._can_take(folded(stem), image.content))
        if not (path := self._images.get(key := folded(stem))):
            with atomic(path := self.root / self._IMAGES / f"{stem}{image.suffix}") as scratch:
                scratch.write_bytes(image.content)
            self._images[key] = path
        if key in self._labelled:
            self.kept += 1
        else:
            xyxy = image.xyxy.astype(float).clip(0, image.size * 2).round(3)
            has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
            boxes = list(zip(image.class_id[has_area].tolist(), xyxy[has_area].tolist(), strict=True))
            self._label(path, image.size, boxes)
            self._labelled.add(key)
            self.added += 1
        self._unlisted.append(path)
        if time.monotonic() > self._indexed_at + _INDEX_SECONDS:
            self._flush()

    def _can_take(self, key: str, content: bytes) -> bool:
        """Whether a name is free, or is this very image's."""
        if not (path := self._images.get(key)):
            return key not in self._labelled
        with reading(path):
            return path.stat().st_size == len(content) and path.read_bytes() == content

    def _flush(self) -> None:
        if self._unlisted:
            self._index(self._unlisted)
        self._unlisted, self._indexed_at = [], time.monotonic()

    def close(self) -> None:
        try:
            self._flush()
        finally:
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None

    def _add_lines(self, name: str, lines: list[str]) -> None:
        path = self.root / name
        earlier = [text for _, text in read_lines(path, limits.ANNOTATION_BYTES)] if path.exists() else []
        write_text(path, "".join(f"{line}\n" for line in dict.fromkeys(earlier + lines)))

    @abc.abstractmethod
    def _stated_names(self, path: Path) -> list[str]: ...

    @abc.abstractmethod
    def _describe(self) -> None:
        """Write the files that make an empty dataset."""

    @abc.abstractmethod
    def _labelled_files(self) -> list[Path]:
        """A file named after each image that has labels."""

    @abc.abstractmethod
    def _label(self, image: Path, size: tuple[int, int], boxes: list[tuple[int, list[float]]]) -> None: ...

    @abc.abstractmethod
    def _index(self, images: list[Path]) -> None:
        """Add these images to the file that lists the whole dataset."""


class YoloWriter(DatasetWriter):
    """CVAT reads data.yaml and train.txt. Label Studio reads classes.txt, and wants no folders inside images/."""

    title, _IMAGES, _CLASSES = "YOLO", "images", "classes.txt"

    def _is_own_layout(self) -> bool:
        """In another layout, a new train.txt would hide the images that are there, or would not be read."""
        description = self.root / "data.yaml"
        return super()._is_own_layout() and description.is_file() and "train: train.txt" in read_text(description)

    def _stated_names(self, path: Path) -> list[str]:
        return [name for _, name in read_lines(path)]

    def _describe(self) -> None:
        # A JSON string is a quoted YAML string, so a class called "no" or "a: b" stays text.
        names = "".join(f"  {k}: {json.dumps(name, ensure_ascii=False)}\n" for k, name in enumerate(self._names))
        with atomic_together(self.root / "data.yaml", self.root / self._CLASSES) as (description, classes):
            write_text(description, f"path: .\ntrain: train.txt\nnames:\n{names}")
            write_text(classes, "".join(f"{name}\n" for name in self._names))

    def _labelled_files(self) -> list[Path]:
        return list(files_under(self.root / "labels", depth=0))

    def _label(self, image: Path, size: tuple[int, int], boxes: list[tuple[int, list[float]]]) -> None:
        (width, height), lines = size, []
        for k, (left, top, right, bottom) in boxes:
            centre = (left + right) / 2 / width, (top + bottom) / 2 / height
            values = *centre, (right - left) / width, (bottom - top) / height
            lines.append(f"{k} {' '.join(f'{value:.8f}' for value in values)}\n")
        write_text(self.root / "labels" / f"{image.stem}.txt", "".join(lines))

    def _index(self, images: list[Path]) -> None:
        self._add_lines("train.txt", [f"./{self._IMAGES}/{image.name}" for image in images])


class VocWriter(DatasetWriter):
    title, _IMAGES, _CLASSES = "VOC", "JPEGImages", "labelmap.txt"

    def _stated_names(self, path: Path) -> list[str]:
        return [line.rsplit(":", 3)[0] for line in read_text(path).splitlines() if line]

    def _describe(self) -> None:
        """CVAT's label map has a line of name:colour:parts:actions for each class."""
        write_text(self.root / self._CLASSES, "".join(f"{name}:::\n" for name in self._names))

    def _labelled_files(self) -> list[Path]:
        return list(files_under(self.root / "Annotations", depth=0))

    def _label(self, image: Path, size: tuple[int, int], boxes: list[tuple[int, list[float]]]) -> None:
        def add(parent: ElementTree.Element, tag: str, **texts: object) -> ElementTree.Element:
            element = ElementTree.SubElement(parent, tag)
            for name, text in texts.items():
                ElementTree.SubElement(element, name).text = str(text)
            return element

        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = image.name
        add(root, "size", width=size[0], height=size[1], depth=3)
        for k, (left, top, right, bottom) in boxes:
            element = add(root, "object", name=self._names[k], difficult=0)
            add(element, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
        ElementTree.indent(root)
        write_text(self.root / "Annotations" / f"{image.stem}.xml", ElementTree.tostring(root, "unicode") + "\n")

    def _index(self, images: list[Path]) -> None:
        self._add_lines("ImageSets/Main/default.txt", [image.stem for image in images])


class CocoWriter(DatasetWriter):
    title, _IMAGES, _CLASSES = "COCO", "images/default", "annotations/instances_default.json"

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        super().__init__(root, names)
        self._unwritten: dict[Path, tuple[tuple[int, int], list[tuple[int, list[float]]]]] = {}

    def _stated_names(self, path: Path) -> list[str]:
        categories = read_categories(path)
        return [categories.get(str(k + 1), "") for k in range(len(categories))]

    def _describe(self) -> None:
        categories = [{"id": k + 1, "name": name, "supercategory": ""} for k, name in enumerate(self._names)]
        document = {"info": {}, "licenses": [], "categories": categories, "images": [], "annotations": []}
        write_text(self.root / self._CLASSES, compact_json(document))

    def _document(self) -> Any:
        document = read_document(path := self.root / self._CLASSES)
        try:
            is_usable = all(isinstance(entry["id"], int) for entry in document["images"] + document["annotations"])
            is_usable &= all(isinstance(entry["file_name"], str) for entry in document["images"])
        except (KeyError, TypeError):
            is_usable = False
        if not is_usable:
            raise YolortError(f"{path}: its images and annotations are not all numbered. Write to a new folder.")
        return document

    def _labelled_files(self) -> list[Path]:
        return [Path(entry["file_name"]) for entry in self._document()["images"]]

    def _label(self, image: Path, size: tuple[int, int], boxes: list[tuple[int, list[float]]]) -> None:
        self._unwritten[image] = size, boxes

    def _index(self, images: list[Path]) -> None:
        if not self._unwritten:
            return
        document = self._document()  # read anew, since it may have been corrected meanwhile
        image_ids, box_ids = (
            itertools.count(max((entry["id"] for entry in document[section]), default=0) + 1)
            for section in ("images", "annotations")
        )
        for image, ((width, height), boxes) in self._unwritten.items():
            image_id = next(image_ids)
            document["images"].append({"id": image_id, "file_name": image.name, "width": width, "height": height})
            for k, (left, top, right, bottom) in boxes:
                w, h = round(right - left, 3), round(bottom - top, 3)
                box = {"bbox": [left, top, w, h], "area": round(w * h, 6), "iscrowd": 0, "segmentation": []}
                document["annotations"].append({"id": next(box_ids), "image_id": image_id, "category_id": k + 1, **box})
        write_text(self.root / self._CLASSES, compact_json(document))
        self._unwritten = {}


WRITERS: dict[str, type[DatasetWriter]] = {"yolo": YoloWriter, "coco": CocoWriter, "voc": VocWriter}
