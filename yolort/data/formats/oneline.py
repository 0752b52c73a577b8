"""One image a line: `index path width height`, then `class xmin ymin xmax ymax` in pixels for each box."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from yolort.common.errors import YolortError
from yolort.data.formats.names import names_near
from yolort.data.paths import Finder
from yolort.data.split import Collector, Label, Readers, number, whole_number
from yolort.data.split_names import ALL, role
from yolort.images import SUFFIXES

# The path ends at its suffix, so it may hold spaces.
_LINE = re.compile(rf"\d+\s+\"?(\S.*?(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))}))\"?\s+(\d.*)", re.IGNORECASE)


def is_line(text: str) -> bool:
    return bool(_LINE.fullmatch(text))


def open_files(paths: Sequence[Path]) -> Readers:
    return {role(path.stem) or ALL: functools.partial(_read, path) for path in paths}


def _read(path: Path, out: Collector) -> None:
    out.names = names_near(path.parent)
    out.listing.others.add(path)
    records = []
    for line, text in out.listed(path):
        where = f"{path}:{line}"
        match = _LINE.fullmatch(text)
        if not match or len(fields := match[2].split()) % 5 != 2:
            raise YolortError(
                f"{where}: not 'index path width height' followed by 'class xmin ymin xmax ymax' for each box."
                " Mend or remove the line."
            )
        size = whole_number(fields[0], where), whole_number(fields[1], where)
        labels = [
            Label(where, whole_number(fields[at], where), [number(field, where) for field in fields[at + 1 : at + 5]])
            for at in range(2, len(fields), 5)
        ]
        records.append((where, match[1], labels, size))
    images = Finder(path.parent).images([record[1] for record in records], role(path.stem), out.images_by_split)
    for (where, written, labels, size), image in zip(records, images, strict=True):
        if image:
            out.add(where, image, labels, size)
        else:
            out.add_missing(where, written, labels, size)
