"""The class names that lie beside label files, which hold only class numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from yolort.common.errors import YolortError
from yolort.common.files import files_under, read_names
from yolort.data.formats.coco import read_categories
from yolort.data.split import class_name, whole_number

Names: TypeAlias = Mapping[int, str]
"""Each class's name, by the number that the labels use for it."""


def names_in(path: Path) -> Names:
    """Of a file with one name a line."""
    return dict(enumerate(read_names(path)))


def is_names_file(path: Path) -> bool:
    return path.name.lower() in ("classes.txt", "_darknet.labels")


def names_near(*folders: Path) -> Names | None:
    """From the classes.txt, or the only *.names file, of the first of `folders` that has one."""
    for folder in folders:
        files = list(files_under(folder, depth=0))
        found = list(filter(is_names_file, files)) or [path for path in files if path.suffix.lower() == ".names"]
        if len(found) == 1:
            notes = next((path for path in files if path.name.lower() == "notes.json"), None)
            return (notes and _label_studio_names(notes, found[0])) or names_in(found[0])
    return None


def _label_studio_names(notes: Path, listed: Path) -> Names:
    """Label Studio states the ids in notes.json. The classes.txt beside it may be in another order."""
    names = {whole_number(key, f"{notes}: category"): name for key, name in read_categories(notes).items()}
    if names and set(names.values()) != {class_name(name, listed) for name in read_names(listed)}:
        raise YolortError(f"{listed}: names other classes than {notes}. Make them agree, or remove the stale one.")
    return names
