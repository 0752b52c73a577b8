"""Recognising a dataset from its path, and choosing its splits."""

import functools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, reading
from yolort.core.heads import Extra
from yolort.data.duplicates import darkmark_photos, repeated_in
from yolort.data.formats import class_folders, coco, darknet, oneline, voc
from yolort.data.hold_out import hold_out
from yolort.data.orphans import SNIFFED, holds_labels, start_of, unused_files
from yolort.data.paths import data_files
from yolort.data.split import Collector, Listing, Note, Readers, Sample, Split
from yolort.data.split_names import ALL, OTHER, role
from yolort.images import is_image

_YAML = ".yaml", ".yml"
_FORMATS = "Pascal VOC, COCO JSON, a Darknet .data or train.txt, a YOLO data.yaml, or a text file of one image a line"


class NoLabelsError(YolortError):
    """A folder holds no labels at all, as opposed to labels that are wrong."""


@dataclass(frozen=True)
class Dataset:
    """A dataset whose splits are all listed, but read only when they are asked for."""

    path: Path
    format: str
    readers: Readers
    extra: Extra | None = None  # what is read besides boxes

    @functools.cached_property
    def listings(self) -> dict[str, Listing]:
        """The files of each split. A fault in one split does not keep the others from being used."""
        listings = {}
        for name, reader in self.readers.items():
            collector = Collector(need_images=False, only_listing=True)
            try:
                reader(collector)
            except YolortError as error:
                collector.listing.error = error
            listings[name] = collector.listing
        return listings

    @functools.cached_property
    def notes(self) -> list[Note]:
        """The splits that cannot be read, and the images and label files that are in no split."""
        faults = [Note.of(name, f"cannot be read: {one.error}") for name, one in self.listings.items() if one.error]
        return faults + unused_files(self.path, self.listings.values())

    def read(self, split: str, need_images: bool = True) -> Split:
        """Read one split, or "all" of them as one.

        Without `need_images`, a split that has no images takes the sizes that its labels state.
        """
        if split == ALL and ALL not in self.readers:
            return _joined([self.read(name, need_images) for name in self.readers])
        name = split if split in self.readers else role(split)
        if name not in self.readers:
            raise YolortError(f"{self.path}: has no split {split!r}. Choose from: {', '.join(self.readers)}.")
        collector = Collector(need_images or bool(self.listings[name].images), self.listings, extra=self.extra)
        self.readers[name](collector)
        if not any(len(sample.xyxy) for sample in collector.samples):
            collector.notes[:0] = self.notes  # labels that were passed over are the likeliest cause
        return collector.finish(self.path, name)

    def _first_of(self, *splits: str) -> str:
        return next((split for split in splits if split in self.readers), next(iter(self.readers)))

    @property
    def training_split(self) -> str:
        unnamed = [name for name in self.readers if not role(name)]
        return self._first_of("train", "trainval", ALL, OTHER, *unnamed, "val")

    @property
    def validation_split(self) -> str:
        return self._first_of("val", "test", ALL, self.training_split)

    @property
    def why_held_out(self) -> str | None:
        """Why training sets its own validation images aside; None where it uses the validation split."""
        if not self._has_validation:
            return "There are no separate validation images"
        if self._validation_repeats:
            return "The validation split repeats the training images"
        if self._copies_straddle:
            return "DarkMark's copies of one photo may be in both splits"
        return None

    @property
    def _has_validation(self) -> bool:
        return "val" in self.readers and self.training_split != "val"

    @functools.cached_property
    def _also_validated(self) -> set[Path]:
        """The training images that are also in the validation split."""
        return repeated_in(self.listings[self.training_split].images, self.listings["val"].images)

    @functools.cached_property
    def _validation_repeats(self) -> bool:
        train = self.listings[self.training_split]
        if not self._also_validated:
            return False
        labelled = {image for file, images in train.labels.items() if file.stat().st_size for image in images}
        return (labelled or train.images) <= self._also_validated

    @functools.cached_property
    def _copies_straddle(self) -> bool:
        train, val = self.listings[self.training_split].images, self.listings["val"].images
        photos = darkmark_photos(train | val)
        trained, validated = ({photos.get(image, image.name) for image in images} for images in (train - val, val))
        return None in photos.values() or bool(trained & validated & set(photos.values()))

    def for_training(self, seed: int = 0) -> tuple[Split, Split]:
        """Training and validation images, with no photo in both. A test split beside them is never used."""
        train = self.read(self.training_split)
        if not self.why_held_out:
            apart = [sample for sample in train.samples if sample.image not in self._also_validated]
            if not any(len(sample.xyxy) for sample in apart):
                raise YolortError(f"{self.path}: every labelled training image is validated on too. Separate them.")
            if shared := len(train.samples) - len(apart):
                log.warning(f"{shared:,} training images are also in the validation split and are not trained on.")
            return replace(train, samples=apart), self.read("val")
        if self._has_validation and not self._validation_repeats:  # the copies are divided anew, by photo
            val = self.read("val")
            more = [sample for sample in val.samples if sample.image not in self.listings[train.name].images]
            train = replace(train, samples=train.samples + more, notes=train.notes + val.notes)
        train, val = hold_out(train, seed, self.path)
        log.info(f"{self.why_held_out}: holding out {len(val.samples):,} images, chosen by seed {seed}.")
        return train, val


def _joined(splits: list[Split]) -> Split:
    """The splits as one, with each image once. Their classes are matched by name."""
    if all(split.names == splits[0].names for split in splits):
        names = splits[0].names
    else:
        names = tuple(dict.fromkeys(name for split in splits for name in split.names))
    samples: dict[Path, Sample] = {}
    for split in splits:
        ids = np.arange(len(names)) if split.names == names else np.array([*map(names.index, split.names)])
        for sample in split.samples:
            samples.setdefault(sample.image, replace(sample, class_id=ids[sample.class_id]))
    notes = list(dict.fromkeys(note for split in splits for note in split.notes))
    return replace(splits[0], name=ALL, names=names, samples=list(samples.values()), notes=notes)


def _absolute(data: StrPath) -> Path:
    path = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100 (a link keeps its own name and place)
    with reading(data):
        path.stat()
    return path


def open_class_folders(data: StrPath) -> Dataset:
    """A folder for each class, whose images have no boxes."""
    if not (readers := class_folders.open_folder(path := _absolute(data))):
        raise YolortError(f"{data}: holds no folders of images. Put each class's images in a folder of its name.")
    return Dataset(path, "a folder for each class", readers)


def open_dataset(data: StrPath, extra: Extra | None = None) -> Dataset:
    """Recognise the dataset of boxes at a file or folder. With a model's `extra`, labels of that kind are read too."""
    keypoints = bool(extra and extra.points)
    path = _absolute(data)
    with reading(data):
        kind, readers = (_open_folder if path.is_dir() else _open_file)(path, keypoints)
    dataset = Dataset(path, kind, readers, extra)
    if path.is_dir() and _lacks_labels(dataset):
        raise NoLabelsError(f"{data}: has no boxes, since no label file holds any. Give {_FORMATS}.")
    if not readers:
        raise YolortError(f"{data}: no labelled images found. Give {_FORMATS}.")
    return dataset


def _lacks_labels(dataset: Dataset) -> bool:
    """Neither in its folder, in any format, nor wherever else its images' labels would lie."""
    if any(map(holds_labels, data_files(dataset.path))):
        return False
    listings = dataset.listings.values()
    has_text = any(start_of(file).strip() for listing in listings for file in listing.labels)
    return not has_text and not any(listing.error or listing.others for listing in listings)


def _open_file(path: Path, keypoints: bool) -> tuple[str, Readers]:
    match path.suffix.lower():
        case ".yaml" | ".yml":
            return "YOLO data.yaml", darknet.open_yaml(path, keypoints)
        case ".data":
            return "Darknet", darknet.open_data_file(path)
        case ".json":
            return "COCO JSON", coco.open_files([path], path.parent)
        case ".txt" if voc.image_set_root(path):
            return "Pascal VOC", voc.open_image_set(path)
        case ".txt" | ".list":
            return _open_lists([path])
    raise YolortError(f"{path}: not a dataset. Give a folder or file of {_FORMATS}.")


def _open_lists(paths: list[Path]) -> tuple[str, Readers]:
    if oneline.is_line(_first_line(paths[0])):
        return "one image a line", oneline.open_files(paths)
    return "Darknet", darknet.open_lists(paths)


def _open_folder(root: Path, keypoints: bool) -> tuple[str, Readers]:
    """The description nearest the top wins."""
    files = list(data_files(root))
    for depth in range(4):
        level = [path for path in files if len(path.parts) == len(root.parts) + depth + 1]
        counted = _having(_having(level, _YAML, r"(?im)^\W?nc\s*:"), _YAML, r"(?im)^\W?(train|val\w*)\s*:")
        described = _having(level, _YAML, r"(?im)^\W?names\s*:") or counted
        described = [path for path in described if path.stem.lower() == "data"] or described
        described = described or _having(level, (".data",), r"(?im)^\W*(train|valid)\s*=")
        if len(described) > 1:
            raise YolortError(f"{root}: holds several datasets. Give one, such as {described[0]} or {described[1]}.")
        if described:
            return _open_file(described[0], keypoints)
        documents = _having(level, (".json",), r'"(images|annotations|categories|licenses)"\s*:\s*\[')
        # A short file with only categories is no dataset: Label Studio puts one beside its YOLO labels.
        whole = _having(documents, (".json",), r'"(images|annotations)"\s*:')
        if documents := [path for path in documents if path in whole or path.stat().st_size > SNIFFED]:
            return "COCO JSON", coco.open_files(documents, root, keypoints)
        lists = [path for path in level if path.suffix.lower() == ".txt" and role(path.stem) and _lists_images(path)]
        if any(map(_is_voc, level if depth < 3 else files)):
            return "Pascal VOC", voc.open_folder(root)
        if lists and not any(map(voc.image_set_root, lists)):
            if len({role(path.stem) for path in lists}) < len(lists):
                raise YolortError(f"{root}: holds several lists of one split. Give the path of one, as {lists[0]}.")
            return _open_lists(lists)
    return "Darknet", darknet.open_folder(root)


def _is_voc(path: Path) -> bool:
    return bool(_having([path], (".xml",), r"(?i)<annotation[\s>]"))


def _having(paths: list[Path], suffixes: tuple[str, ...], pattern: str) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes and re.search(pattern, start_of(path))]


def _first_line(path: Path) -> str:
    return next((line for line in map(str.strip, start_of(path).split("\n")) if line and line[0] != "#"), "")


def _lists_images(path: Path) -> bool:
    line = _first_line(path)
    return oneline.is_line(line) or is_image(Path(line.strip('"').replace("\\", "/")))
