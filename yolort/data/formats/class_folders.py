"""Images with a class but no box: a folder for each class, with or without train, val and test folders above."""

import functools
from collections import defaultdict
from pathlib import Path

from yolort.data.paths import data_files
from yolort.data.split import Collector, Label, Readers
from yolort.data.split_names import ALL, role
from yolort.images import is_image

_WHOLE = 0, 0, 1, 1


def open_folder(root: Path) -> Readers:
    """The top folders are splits only if all are named so and hold folders, for "train" may be a class too."""
    places = [image.relative_to(root).parts for image in data_files(root) if is_image(image)]
    tops, deep_tops = ({parts[0] for parts in places if len(parts) > depth} for depth in (1, 2))
    has_splits = bool(tops) and tops == deep_tops and all(map(role, tops))
    splits = defaultdict(list)
    for parts in places:
        split = role(parts[0]) if has_splits and len(parts) > 1 else None
        folders = parts[has_splits:-1]
        splits[split or ("train" if has_splits else ALL)].append((root.joinpath(*parts), folders[:1]))
    names = sorted({name for images in splits.values() for _, folders in images for name in folders})
    return {split: functools.partial(_read, images, names) for split, images in splits.items() if names}


def _read(images: list[tuple[Path, tuple[str, ...]]], names: list[str], out: Collector) -> None:
    out.names, out.boxed = dict(enumerate(names)), False
    class_ids = {name: k for k, name in enumerate(names)}
    for image, folders in images:
        if folders:
            out.add(str(image), image, [Label(str(image), class_ids[folders[0]], _WHOLE)], fractions=True)
        else:
            out.listing.others.add(image)
            out.drop(image, "image", "it is in no class's folder")
