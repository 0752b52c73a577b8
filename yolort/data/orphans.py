"""Accounting for the images and label files that are in none of a dataset's splits."""

import mimetypes
import os
import re
from collections.abc import Collection
from pathlib import Path

from yolort.common.files import files_under, reading
from yolort.common.runs import is_run_output
from yolort.data.duplicates import is_darkmark_copy
from yolort.data.formats.names import is_names_file
from yolort.data.split import Listing, Note
from yolort.images import is_image

SNIFFED = 2**16  # the characters that tell what a file is
_OTHER_IMAGES = ".arw .cr2 .cr3 .dcm .dng .exr .heif .jxl .nef .orf .psd .raf .raw .rw2".split()
_LABEL_PATTERNS = {
    ".txt": r"(?m)^[ \t]*\S{1,80}([ \t,;]{1,20}-?[\d.][\d.,e-]{0,30}){4}",
    ".xml": r"(?i)<annotations?[\s>]",
    ".json": r'"(annotations|images|licenses|shapes|objects|regions|mark)"\s*:\s*\[',
    ".csv": r"(?i)\A.*\b(x_?min|bbox)",
}


def start_of(path: Path) -> str:
    """Enough of a file to tell what it is. Its reader is the one to judge it, and to refuse UTF-16."""
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(SNIFFED).replace("\0", "").lstrip("\ufffd")


def holds_labels(path: Path) -> bool:
    """Whether a file has boxes in it, in any format, including those that yolort does not read."""
    pattern = _LABEL_PATTERNS.get(path.suffix.lower())
    if not pattern or is_names_file(path) or not path.is_file() or not os.access(path, os.R_OK):
        return False
    return bool(re.search(pattern, start_of(path)))


def unused_files(given: Path, listings: Collection[Listing]) -> list[Note]:
    """A note for each image and label file that no split has: under `given`, or beside those that the splits have."""
    used = {file for listing in listings for file in (*listing.images, *listing.labels)}
    files = set(files_under(given)) if given.is_dir() else set()
    files.update(file for folder in {file.parent for file in used} for file in files_under(folder, depth=0))
    used.update(file for listing in listings for file in listing.others)
    if not (files := files - used):
        return []
    real = set(map(os.path.realpath, used))
    reasons = ((file, _reason(file)) for file in sorted(files) if os.path.realpath(file) not in real)
    return [Note.of(file, f"not used: {reason}") for file, reason in reasons if reason]


def _reason(file: Path) -> str | None:
    """None for a file that is neither an image nor labels."""
    suffix = file.suffix.lower()
    if is_image(file) and is_run_output(file):
        return "an image that a training run wrote"
    if is_image(file):
        return "DarkMark's copy of a photo" if is_darkmark_copy(file) else "an image that no split lists or labels"
    if suffix in _OTHER_IMAGES or mimetypes.types_map.get(suffix, "").startswith("image/"):
        return f"a {suffix} image, which yolort does not read. Convert it to JPEG or PNG"
    if holds_labels(file) or (suffix == ".txt" and file.is_file() and not file.stat().st_size):
        return "labels with no image in any split" if suffix == ".txt" else "labels that no split reads"
    return None
