"""Adding labelled images to a YOLO, COCO or VOC dataset, laid out as labelling tools import it."""

import abc
import contextlib
import itertools
import json
import math
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias
from xml.etree import ElementTree

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import (
    atomic,
    atomic_together,
    compact_json,
    files_under,
    locked,
    read_lines,
    read_text,
    reading,
    write_text,
)
from yolort.common.skeleton import LIMBS, MIRRORED, POINT_NAMES
from yolort.core.heads import Extra
from yolort.data.formats.annotations import Annotation, coco_fields, yolo_line
from yolort.data.formats.coco import read_categories, read_document
from yolort.data.formats.yolo_labels import IMAGE_FOLDERS, ONE_SPLIT
from yolort.data.paths import folded
from yolort.data.split import class_name

LabelFormat: TypeAlias = Literal["yolo", "coco", "voc"]

_INDEX_SECONDS = 30.0  # how often the file that lists the whole dataset is brought up to date
_VALIDATION_SHARE = 0.15
# What would break a line of a list of images, or hide the file.
_UNSAFE = re.compile(r'[\\"\x00-\x1f\x85\u2028\u2029\ud800-\udfff]|(?:^|(?<=/))[.#\s]|\s$')


class EncodedImage(NamedTuple):
    content: bytes  # of the image's file
    suffix: str
    size: tuple[int, int]
    annotations: list[Annotation]


def _key(listed: Path) -> str:
    """Equal for an image and its label file, on any file system."""
    return folded(str(listed.with_suffix("")))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


class DatasetWriter(abc.ABC):
    """Writes into a folder that is new, empty, or an earlier dataset of the same format and classes.

    No image or label is ever replaced. An image that is there already keeps its labels, and another image of the same
    name gets a number. Nothing is written before the first image.
    """

    title: str
    _IMAGES: str  # their folder
    _CLASSES: str  # the file that names them

    def __init__(self, root: Path, names: Sequence[str], extra: Extra | None = None) -> None:
        self.root = root
        self._extra = extra
        self._names = [class_name(name, "the model") for name in names]
        self.added = self.kept = 0  # images that were labelled, and that had labels already
        self._lock: contextlib.ExitStack | None = None
        self._images: dict[str, Path] = {}  # by `_key`
        self._labelled: set[str] = set()  # likewise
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
        lock = contextlib.ExitStack()
        in_use = f"{self.root}: another run is writing labels there. Wait, or use another."
        lock.enter_context(locked(self.root / ".lock", in_use))
        self._lock = lock
        self._check_folder()
        if not (self.root / self._CLASSES).exists():
            self._describe()
        self._images = {_key(self._listed(path)): path for path in files_under(self.root / self._IMAGES)}
        self._labelled = set(map(_key, self._labelled_files()))

    def _listed(self, image: Path) -> Path:
        """An image's path within the folder of images. Labelling tools match images by it."""
        return image.relative_to(self.root / self._IMAGES)

    def _files_in(self, folder: str) -> list[Path]:
        return [path.relative_to(self.root / folder) for path in files_under(self.root / folder)]

    def add(self, stem: str, image: EncodedImage) -> None:
        """`stem` is the image's path without its suffix. It may have folders, separated by "/"."""
        if self._lock is None:
            self._open()
        stem = _UNSAFE.sub("_", stem)
        stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        stem = next(stem for stem in stems if self._can_take(folded(stem), image.content))
        key = folded(stem)
        path = self._images.get(key)
        if not path:
            path = self.root / self._IMAGES / f"{stem}{image.suffix}"
            with atomic(path) as scratch:
                scratch.write_bytes(image.content)
            self._images[key] = path
        if key in self._labelled:
            self.kept += 1
        else:
            self._label(self._listed(path), image.size, image.annotations)
            self._labelled.add(key)
            self.added += 1
        self._unlisted.append(self._listed(path))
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
        self._unlisted = []
        self._indexed_at = time.monotonic()

    def close(self) -> None:
        try:
            self._flush()
        finally:
            if self._lock is not None:
                self._lock.close()
                self._lock = None

    def _lines(self, name: str) -> list[str]:
        path = self.root / name
        return [text for _, text in read_lines(path, limits.ANNOTATION_BYTES)] if path.exists() else []

    @abc.abstractmethod
    def _stated_names(self, path: Path) -> list[str]: ...

    @abc.abstractmethod
    def _describe(self) -> None:
        """Write the files that make an empty dataset."""

    @abc.abstractmethod
    def _labelled_files(self) -> list[Path]:
        """For each image that has labels, its listed path with any suffix."""

    @abc.abstractmethod
    def _label(self, image: Path, size: tuple[int, int], boxes: list[Annotation]) -> None: ...

    @abc.abstractmethod
    def _index(self, images: list[Path]) -> None:
        """Add these images to the file that lists the whole dataset."""


class YoloWriter(DatasetWriter):
    """CVAT requires a subset's folder inside images/, and ultralytics requires a validation split.

    That split shares no image with the training split, since CVAT would import the boxes of a shared image twice.
    """

    title = "YOLO"
    _IMAGES = "images/train"
    _LABELS = "labels/train"
    _CLASSES = "classes.txt"

    def _is_own_layout(self) -> bool:
        """In another layout, new lists would hide the images that are there, or would undo the user's own split."""
        description = self.root / "data.yaml"
        if not (super()._is_own_layout() and description.is_file() and read_text(description).startswith(ONE_SPLIT)):
            return False
        if re.findall(r"(?m)^(?:# Its labels are|kpt_shape:).*", read_text(description)) != self._kind_lines()[:1]:
            raise YolortError(
                f"{description}: is for another kind of label than the model gives. Write to a new folder."
            )
        return True

    def _kind_lines(self) -> list[str]:
        """A line of a label file does not say whether its numbers are a polygon, corners or keypoints."""
        if not (self._extra and self._extra.points):
            return [f"# Its labels are {self._extra.title}."] if self._extra else []
        mirrored = [f"flip_idx: {list(MIRRORED)}"] if self._extra.points == len(MIRRORED) else []
        return [f"kpt_shape: [{self._extra.points}, 3]", *mirrored]

    def add(self, stem: str, image: EncodedImage) -> None:
        """Readers find a label by replacing the last folder named "images", so the stem starts after such a folder."""
        *folders, name = stem.split("/")
        kept = list(itertools.takewhile(lambda folder: folder.lower() not in IMAGE_FOLDERS, reversed(folders)))
        super().add("/".join([*reversed(kept), name]), image)

    def _stated_names(self, path: Path) -> list[str]:
        return [name for _, name in read_lines(path)]

    def _describe(self) -> None:
        # A JSON string is a quoted YAML string, so a class called "no" or "a: b" stays text.
        names = "".join(f"  {k}: {json.dumps(name, ensure_ascii=False)}\n" for k, name in enumerate(self._names))
        with atomic_together(self.root / "data.yaml", self.root / self._CLASSES) as (description, classes):
            heading = "\n".join([ONE_SPLIT, *self._kind_lines()])
            write_text(description, f"{heading}\ntrain: train.txt\nval: train.txt\nnames:\n{names}")
            _write_lines(classes, self._names)

    def _labelled_files(self) -> list[Path]:
        return self._files_in(self._LABELS)

    def _label(self, image: Path, size: tuple[int, int], boxes: list[Annotation]) -> None:
        lines = (yolo_line(one, size) for one in boxes)
        _write_lines(self.root / self._LABELS / image.with_suffix(".txt"), lines)

    def _index(self, images: list[Path]) -> None:
        """The latest images are for validation, so an image that was ever trained on never moves there."""
        added = [f"./{self._IMAGES}/{image}" for image in images]
        lines = list(dict.fromkeys(self._lines("train.txt") + self._lines("val.txt") + added))
        if len(lines) == 1:  # a lone image has to serve as both splits
            _write_lines(self.root / "train.txt", lines)
            return
        cut = math.floor(len(lines) * (1 - _VALIDATION_SHARE))
        paths = (self.root / name for name in ("train.txt", "val.txt", "data.yaml"))
        with atomic_together(*paths) as (train, val, description):
            _write_lines(train, lines[:cut])
            _write_lines(val, lines[cut:])
            write_text(description, read_text(self.root / "data.yaml").replace("val: train.txt", "val: val.txt", 1))


class VocWriter(DatasetWriter):
    """CVAT reads the classes from labelmap.txt, or from dataset_meta.json, which can hold any name."""

    title = "VOC"
    _IMAGES = "JPEGImages"
    _LIST = "ImageSets/Main/default.txt"

    def __init__(self, root: Path, names: Sequence[str], extra: Extra | None = None) -> None:
        if extra:
            log.warning("VOC holds only upright boxes. For the %s, use YOLO's or COCO's format.", extra.title)
        # A line of the label map is name:colour:parts:actions, or a comment that starts with "#".
        fits_label_map = not any(":" in name or name.lstrip().startswith("#") for name in names)
        self._has_label_map = fits_label_map and len(set(names)) == len(names)
        self._CLASSES = "labelmap.txt" if self._has_label_map else "dataset_meta.json"
        super().__init__(root, names, extra)

    def _stated_names(self, path: Path) -> list[str]:
        if self._has_label_map:
            return [line.partition(":")[0] for _, line in read_lines(path) if not line.startswith("#")]
        document = read_document(path)
        return document.get("labels", []) if isinstance(document, dict) else []

    def _describe(self) -> None:
        if self._has_label_map:
            _write_lines(self.root / self._CLASSES, (f"{name}:::" for name in self._names))
        else:
            write_text(self.root / self._CLASSES, compact_json({"labels": self._names}))

    def _labelled_files(self) -> list[Path]:
        return self._files_in("Annotations")

    def _label(self, image: Path, size: tuple[int, int], boxes: list[Annotation]) -> None:
        def add(parent: ElementTree.Element, tag: str, **texts: object) -> ElementTree.Element:
            element = ElementTree.SubElement(parent, tag)
            for name, text in texts.items():
                ElementTree.SubElement(element, name).text = str(text)
            return element

        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = str(image)
        add(root, "size", width=size[0], height=size[1], depth=3)
        for k, (left, top, right, bottom), *_ in boxes:
            element = add(root, "object", name=self._names[k], difficult=0)
            add(element, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
        ElementTree.indent(root)
        write_text(self.root / "Annotations" / image.with_suffix(".xml"), ElementTree.tostring(root, "unicode") + "\n")

    def _index(self, images: list[Path]) -> None:
        added = [str(image.with_suffix("")) for image in images]
        _write_lines(self.root / self._LIST, dict.fromkeys(self._lines(self._LIST) + added))


class CocoWriter(DatasetWriter):
    title = "COCO"
    _IMAGES = "images/default"
    _CLASSES = "annotations/instances_default.json"

    def __init__(self, root: Path, names: Sequence[str], extra: Extra | None = None) -> None:
        if extra and extra.points:
            self._CLASSES = "annotations/person_keypoints_default.json"
        super().__init__(root, names, extra)
        self._unwritten: dict[Path, tuple[tuple[int, int], list[Annotation]]] = {}

    def _stated_names(self, path: Path) -> list[str]:
        categories = read_categories(path)
        return [categories.get(str(k + 1), "") for k in range(len(categories))]

    def _describe(self) -> None:
        categories = [{"id": k + 1, "name": name, "supercategory": ""} for k, name in enumerate(self._names)]
        points = self._extra.points if self._extra else 0
        for category in categories if points else ():
            is_person = points == len(POINT_NAMES)
            category["keypoints"] = POINT_NAMES if is_person else list(map(str, range(points)))
            category["skeleton"] = [[start + 1, end + 1] for start, end in LIMBS if is_person]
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

    def _label(self, image: Path, size: tuple[int, int], boxes: list[Annotation]) -> None:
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
            document["images"].append({"id": image_id, "file_name": str(image), "width": width, "height": height})
            document["annotations"] += [
                {"id": next(box_ids), "image_id": image_id, **coco_fields(one)} for one in boxes
            ]
        write_text(self.root / self._CLASSES, compact_json(document))
        self._unwritten = {}


WRITERS: dict[str, type[DatasetWriter]] = {"yolo": YoloWriter, "coco": CocoWriter, "voc": VocWriter}
