"""Images that each have a text file of `class x y w h` lines: Darknet's .data and lists, YOLO's data.yaml, folders."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import read_lines, read_text
from yolort.data.duplicates import is_darkmark_copy
from yolort.data.formats.names import Names, names_in, names_near
from yolort.data.formats.yolo_labels import ONE_SPLIT, LabelFiles, label_folders, read_labels
from yolort.data.paths import Finder, data_files
from yolort.data.split import Collector, Readers, whole_number
from yolort.data.split_names import ALL, SplitFolders, role
from yolort.images import is_image

_TEXT_SUFFIXES = (".txt", ".list", ".names", ".labels")


def open_data_file(path: Path) -> Readers:
    """A Darknet .data file."""
    keys: dict[str, tuple[str, str]] = {}
    for line, text in read_lines(path):
        key, equals, value = text.partition("=")
        if text[0] not in "#;":
            if not equals:
                raise YolortError(f"{path}:{line}: {text[:60]!r} is not 'key = value'. Mend or remove the line.")
            if value := value.split(" #")[0].strip().strip("\"'"):
                keys.setdefault(key.strip().lower(), (value, f"{path}:{line}"))
    finder = Finder(path.parent)
    names = names_in(_required(finder, *keys["names"])) if "names" in keys else names_near(path.parent)
    if names and "classes" in keys and whole_number(*keys["classes"]) != len(names):
        stated, where = keys["classes"]
        raise YolortError(f"{where}: says {stated} classes, but there are {len(names)} names. Make them agree.")
    lists = {split: keys[key] for split, key in _split_keys(path, list(keys)).items()}
    missing = {split: entry for split, entry in lists.items() if not finder.find(entry[0])}
    # Yolo_mark and many tutorials ship a .data file whose lists a script is yet to write.
    if len(missing) < len(lists):
        absent = missing.keys() & {"val", "test"}
        readers: Readers = {
            split: functools.partial(_read_entries, finder, [entry], names, split)
            for split, entry in lists.items()
            if split not in absent
        }
    else:
        absent, readers = set(missing), open_folder(path.parent, names)
    for split in sorted(absent):
        written, where = missing[split]
        if not readers:
            _required(finder, written, where)
        instead = "it is left out" if len(missing) < len(lists) else f"the images under {path.parent} are read"
        log.warning(f"{where}: the list {written!r} is not there, so {instead}.")
    return readers


def _split_keys(path: Path, keys: Sequence[str]) -> dict[str, str]:
    """For each split, the key that gives it."""
    found: dict[str, str] = {}
    for key in keys:
        if key.isalpha() and (split := role(key)) and found.setdefault(split, key) != key:
            raise YolortError(f"{path}: both {found[split]!r} and {key!r} give the split {split!r}. Remove one.")
    return found


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so that a class called "no" or "007" keeps its name. A repeated key is an error."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value.lower() in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value[:60]!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value.lower())
        return super().construct_mapping(node, deep)


def open_yaml(path: Path, keypoints: bool = False) -> Readers:
    """A YOLO data.yaml. Its `download` script is never run."""
    text = read_text(path)
    try:
        fields = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise YolortError(f"{where}: not valid YAML ({getattr(error, 'problem', 'unreadable')}). Mend it.") from None
    fields = fields if isinstance(fields, dict) else {}
    fields = {key.lower(): value for key, value in fields.items() if value not in ("", "null", "~", [])}
    if not fields.keys() & {"names", "nc"}:
        raise YolortError(f"{path}: has no 'names'. List the class names, and the 'train' and 'val' folders.")
    if "kpt_shape" in fields and not keypoints:
        raise YolortError(f"{path}: its labels are poses, which only score a pose model. Export it for detection.")
    finder = Finder(path.parent)
    names = _yaml_names(path, fields["names"], finder) if "names" in fields else names_near(path.parent)
    named = names is not None
    if "nc" in fields:
        where = f"{path}: nc"
        count = whole_number(_texts([fields["nc"]], where)[0], where)
        limits.check(count, limits.CLASSES, where, "Use fewer classes.")
        names = names or {k: str(k) for k in range(max(count, 1))}
        if count != len(names):
            raise YolortError(f"{where} is {count}, but there are {len(names)} names. Make them agree.")
    if text.startswith(ONE_SPLIT) and {"train", "val"} <= fields.keys():
        both = _texts([fields["train"], fields.pop("val")], str(path))
        fields["train"] = list(dict.fromkeys(both))
    readers: Readers = {}
    for split, key in _split_keys(path, list(fields)).items():
        entries = _texts(fields[key] if isinstance(fields[key], list) else [fields[key]], f"{path}: {key}")
        if isinstance(root := fields.get("path"), str):
            entries = [f"{root}/{entry}" if finder.find(f"{root}/{entry}") else entry for entry in entries]
        placed = [(entry, f"{path}: {key}") for entry in entries]
        readers[split] = functools.partial(_read_entries, finder, placed, names, split, named=named)
    return readers


def _texts(values: Sequence[Any], where: str) -> list[str]:
    if not all(isinstance(value, str) and value.strip() for value in values):
        raise YolortError(f"{where} has an entry that is empty or nested. Write plain text for each.")
    return [value.strip() for value in values]


def _yaml_names(path: Path, names: Any, finder: Finder) -> Names:
    if isinstance(names, str):
        file = _required(finder, names, f"{path}: names")
        if not file.resolve().is_relative_to(finder.folder.resolve()):
            raise YolortError(f"{path}: its names are in {names!r}, outside its folder. List them in the YAML file.")
        return names_in(file)
    if isinstance(names, dict):
        by_id = {whole_number(key, f"{path}: names"): name for key, name in names.items()}
        if sorted(by_id) != list(range(len(names))):
            raise YolortError(f"{path}: the names are not numbered 0 to {len(names) - 1}. Number them without gaps.")
        names = [by_id[k] for k in range(len(names))]
    return dict(enumerate(_texts(names, f"{path}: names")))


def open_lists(paths: Sequence[Path]) -> Readers:
    """Text files of image paths, such as train.txt."""
    names = names_near(paths[0].parent)
    splits = {role(path.stem) or ALL: path for path in paths}
    return {
        split: functools.partial(_read_entries, Finder(path.parent), [(str(path), "")], names, split)
        for split, path in splits.items()
    }


def open_folder(root: Path, names: Names | None = None) -> Readers:
    """Images and label files with nothing that lists them. Folders called train, val or test may be the splits."""
    images, label_files = _images_under(root), LabelFiles()
    folders = SplitFolders(root, (image.parent for image in images if label_files.of(image)))
    split_of = {folder: folders.split_of(folder) for folder in {image.parent for image in images}}
    splits = defaultdict(list)
    for image in images:
        splits[split_of[image.parent]].append((str(image), image))
    own = {split: names or _names_of(root, {image.parent for _, image in splits[split]}) for split in splits}
    any_names = next(filter(None, own.values()), None)
    return {split: functools.partial(_read_images, splits[split], own[split] or any_names) for split in splits}


def _images_under(folder: Path) -> list[Path]:
    """Without DarkMark's copies, where their photos are at hand."""
    images = list(filter(is_image, data_files(folder)))
    return [image for image in images if not is_darkmark_copy(image)] or images


def _names_of(root: Path, folders: set[Path]) -> Names | None:
    """labelImg keeps a classes.txt in each folder of labels, in the order in which the classes were met there."""
    if names := names_near(root):
        return names
    # Label Studio's names lie above its images and labels folders.
    places = {one: [*label_folders(one), *([one.parent] if one.name == "images" else [])] for one in sorted(folders)}
    found = {folder: near for folder in places if (near := names_near(*places[folder]))}
    if not found:
        return None
    fullest = max(found, key=lambda folder: len(found[folder]))
    for folder, names in found.items():
        if not names.items() <= found[fullest].items():
            raise YolortError(
                f"{folder}: its labels number the classes otherwise than those of {fullest}. Renumber one."
            )
    return found[fullest]


def _required(finder: Finder, written: str, where: str) -> Path:
    if not written or not (found := finder.find(written)):
        raise YolortError(f"{where}: {written!r} is not there, nor near {finder.folder}. Correct the path.")
    # A dataset from a stranger must not be able to have a key or a password file read as its names.
    inside = found.resolve().is_relative_to(finder.folder.resolve())
    if not (inside or found.is_dir() or found.resolve().suffix.lower() in _TEXT_SUFFIXES):
        raise YolortError(
            f"{where}: {written!r} is outside the dataset and does not end in {', '.join(_TEXT_SUFFIXES)}."
            f" Copy it into {finder.folder}."
        )
    return found


def _read_entries(
    finder: Finder, entries: list[tuple[str, str]], names: Names | None, split: str, out: Collector, named: bool = True
) -> None:
    """Each entry is a folder of images or a list of them, with the place where it is written."""
    out.named, images = named, []
    for written, where in entries:
        path = _required(finder, written, where)
        if path.is_dir():
            images += [(str(image), image) for image in _images_under(path)]
            continue
        lines = [(f"{path}:{line}", text.strip('"')) for line, text in out.listed(path)]
        found = Finder(path.parent).images([text for _, text in lines], role(split), out.images_by_split)
        for (place, text), image in zip(lines, found, strict=True):
            if image:
                images.append((place, image))
            else:
                out.add_missing(place, text, [], None)
    _read_images(images, names, out)


def _read_images(images: list[tuple[str, Path]], names: Names | None, out: Collector) -> None:
    out.names, label_files = names, LabelFiles()
    for where, image in images:
        if file := label_files.of(image):
            out.pair(file, image)
        else:
            out.note(image, "no label file: taken as an image with no objects")
        out.add(where, image, read_labels(file, out) if file else [], fractions=True)
