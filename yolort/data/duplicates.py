"""Telling which images show the same photo, so that no photo is both trained on and validated on."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from yolort.common import limits
from yolort.common.files import read_lines, reading
from yolort.data.paths import exists, folded, parts

_CACHE = "darkmark_image_cache"
_LOGS = {"resize": "resized.txt", "tiles": "tiles.txt", "zoom": "zoom.txt"}
_LOGGED_PHOTO = re.compile(r"(?:#\d+: )?(.+?\.\w+) \[\d+x\d+\]")
_LOGGED_COPY = re.compile(rf"{_CACHE}[\\/]\w+[\\/]([^\\/]+?)\.\w+ \[")
_HASHED_BYTES = 2**16


def fingerprint(image: Path) -> str:
    """Equal for a file and a copy of the same name, wherever it lies. Only the middle of a large file is read."""
    with reading(image), image.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(0, size - _HASHED_BYTES) // 2)
        return hashlib.sha256(os.fsencode(f"{folded(image.name)} {size} ") + file.read(_HASHED_BYTES)).hexdigest()[:16]


def repeated_in(images: Collection[Path], others: Collection[Path]) -> set[Path]:
    """The `images` that are also among `others`: as the same file, a link or a copy of the same name."""
    real = set(map(os.path.realpath, others))
    repeated = {image for image in images if os.path.realpath(image) in real}
    names = {image.name for image in images if image not in repeated} & {other.name for other in others}

    def fingerprints(files: Collection[Path]) -> dict[Path, str]:
        return {file: fingerprint(file) for file in files if file.name in names and os.access(file, os.R_OK)}

    copies = set(fingerprints(others).values())
    return repeated | {image for image, mark in fingerprints(images).items() if mark in copies}


def is_darkmark_copy(image: Path) -> bool:
    return image.parent.parent.name == _CACHE


def darkmark_photos(images: Collection[Path]) -> dict[Path, str | None]:
    """For each of DarkMark's resized, tiled and zoomed copies, the name of its photo, or None where that is lost.

    The copies are numbered, so only the log in their folder can tell.
    """
    copies = list(filter(is_darkmark_copy, images))
    logs = {folder: _read_log(folder) for folder in {copy.parent for copy in copies}}
    photos = {copy: logs[copy.parent].get(copy.stem) for copy in copies}
    if len(copies) == len(images) and not any(photos.values()):
        # With no log at all, each resized copy stands for a photo of its own.
        return {copy: copy.name if copy.parent.name == "resize" else None for copy in copies}
    return photos


def _read_log(folder: Path) -> dict[str, str]:
    """The photo's name for each copy's stem. A tile's line follows its photo's; other copies share the line."""
    photos, photo = {}, None
    if folder.name in _LOGS and exists(log := folder / _LOGS[folder.name]):
        for _, line in read_lines(log, limits.ANNOTATION_BYTES):
            if (named := _LOGGED_PHOTO.match(line)) and _CACHE not in named[1]:
                photo = parts(named[1])[-1]
            if (copy := _LOGGED_COPY.search(line)) and photo:
                photos[copy[1]] = photo
    return photos
