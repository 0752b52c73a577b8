"""A model's class names: those that the user gives, or else those that can be found."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, names_files, read_names
from yolort.models.darknet import builtin

Names: TypeAlias = StrPath | Sequence[str]

_COCO_SPELLINGS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}
COCO_NAMES = tuple(_COCO_SPELLINGS.get(name, name) for name in builtin.COCO_NAMES)  # COCO's own, not Darknet's


def beside(path: Path, suffix: str) -> Path | None:
    twins = (other for other in sorted(path.parent.glob("*")) if other.name.lower() == path.stem.lower() + suffix)
    return next(twins, None)


def listed(names: Names) -> tuple[str, ...]:
    return read_names(names) if isinstance(names, str | os.PathLike) else tuple(names)


def checked_names(names: Names | None, classes: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if len(given := listed(names)) != classes:
        where = names if isinstance(names, str | os.PathLike) else "names"
        raise YolortError(f"{where}: has {len(given)} names, but the model has {classes} classes. Give one for each.")
    return given


def default_names(
    source: str | Path, classes: int, of_tree: tuple[str, ...] | None = None, coco: tuple[str, ...] = builtin.COCO_NAMES
) -> tuple[str, ...]:
    """A built-in model's own, those of a .names file beside the model, its tree's, COCO's, or numbers."""
    if isinstance(source, str):
        return builtin.builtin_names(source)
    fitting = {}
    for path in names_files(source):
        with contextlib.suppress(YolortError):
            if len(names := read_names(path)) == classes:
                fitting[path] = names
    if beside(source, ".names") in fitting or len(set(fitting.values())) == 1:
        path = next(iter(fitting))
        log.info("Class names: %s", path)
        return fitting[path]
    if of_tree:
        return of_tree
    is_coco = classes == len(coco) and not fitting
    log.warning(
        "No class names were given, so %s. Pass --names, or put them in %s.",
        "COCO's are assumed" if is_coco else "they are numbered",
        source.with_suffix(".names"),
    )
    return coco if is_coco else tuple(f"class {k}" for k in range(classes))
