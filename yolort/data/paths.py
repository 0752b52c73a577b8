"""Finding what a dataset's files refer to, after it has been moved, zipped or made on another system."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from yolort.common.files import files_under
from yolort.common.runs import is_run_output
from yolort.data.split_names import role_of_path
from yolort.images import is_image


def folded(name: str) -> str:
    """Equal for the names that Windows or macOS would take for the same file."""
    return unicodedata.normalize("NFC", name).casefold()


def parts(written: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", written) if part not in ("", ".")]


def exists(path: Path) -> bool:
    """False also for text that cannot be a path, where `Path.exists` would raise."""
    return os.path.exists(path)  # noqa: PTH110


def data_files(root: Path, depth: int | None = None) -> Iterator[Path]:
    """The files under `root` that may be part of a dataset."""
    return (path for path in files_under(root, depth) if not is_run_output(path))


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """How many last parts two paths have in common."""
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if folded(a) != folded(b)), len(pairs))


def closest(written: Sequence[str], candidates: Sequence[Path]) -> list[Path]:
    """The candidates that agree with the most of the end of a written path."""
    fits = [shared_tail(written, path.parts) for path in candidates]
    best = max(fits, default=0)
    return [path for path, fit in zip(candidates, fits, strict=True) if fit == best]


def outermost(matches: list[Path], length: int) -> list[Path]:
    """Of files that end in the same `length` parts, the one whose folder holds all the others, if there is one.

    A path "a.jpg" means images/a.jpg, and not images/inner/a.jpg, which would be written "inner/a.jpg".
    """
    roots = {path: Path(*path.parts[:-length]) for path in matches}
    return [path for path in matches if all(root.is_relative_to(roots[path]) for root in roots.values())] or matches


def is_namesake(candidate: Path, wanted: Collection[str], folders: Collection[Path]) -> bool:
    """Whether a path through the folders named `wanted` leads to another of `folders` than the candidate's.

    cam1/0.jpg is a mere namesake of cam2/0.jpg where there is a cam2 beside cam1.
    """
    own = candidate.parent.parts
    others = (Path(*own[:at], name, *own[at + 1 :]) for name in wanted if name not in own for at in range(1, len(own)))
    return any(other in folders for other in others)


def without_namesakes(written: Sequence[Sequence[str]], found: Sequence[Path | None]) -> list[Path | None]:
    """Where different written paths led to one file, only the path that fits it best keeps it."""
    claims = defaultdict(set)
    for path, file in zip(written, found, strict=True):
        claims[file].add(tuple(path))

    def is_contested(path: Sequence[str], file: Path) -> bool:
        rivals = [rival for rival in claims[file] if shared_tail(path, rival) < min(len(path), len(rival))]
        return any(shared_tail(rival, file.parts) >= shared_tail(path, file.parts) for rival in rivals)

    return [None if not file or is_contested(path, file) else file for path, file in zip(written, found, strict=True)]


class Finder:
    """Resolves the paths written in a file that lies in `folder`. Images may be anywhere under `root`."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self.folder, self.root = folder, root or folder

    def find(self, written: str) -> Path | None:
        """The path as written if it is absolute and exists; otherwise its longest tail that exists near the file."""
        return next(filter(exists, self._candidates(written)), None)

    def _candidates(self, written: str) -> Iterator[Path]:
        if Path(written).is_absolute():
            yield Path(written)
        whole = parts(written)
        tail = [part for part in whole if part != ".."]
        # "../train" is tried beside the file first: Roboflow means that, and a neighbour may be another dataset.
        yield self.folder.joinpath(*tail)
        yield Path(os.path.normpath(self.folder.joinpath(*whole)))
        yield self.folder.parent.joinpath(*tail)
        for start in range(1, len(tail)):
            if tail[start:] != ["images"]:  # that alone could be any split's folder
                yield self.folder.joinpath(*tail[start:])
            if start < len(tail) - 1:
                yield self.folder.parent.joinpath(*tail[start:])
        if len(whole) > 1 or not is_image(Path(written)):
            yield Path.cwd().joinpath(*whole)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in filter(is_image, data_files(self.root)):
            index[folded(path.name)].append(path)
        return index

    @functools.cached_property
    def _folder_roles(self) -> dict[Path, str | None]:
        folders = {path.parent for paths in self._by_name.values() for path in paths}
        return {folder: role_of_path(folder, self.root) for folder in folders}

    def images(
        self, written: Sequence[str], split: str | None, listed: Mapping[str, Collection[Path]]
    ) -> list[Path | None]:
        """Each image of a split, by `find` or else by its name where only one file can be meant.

        `listed` has the images of each of the dataset's splits.
        """
        found = [self.find(path) or self._named(parts(path), split, listed) for path in written]
        return without_namesakes([[part for part in parts(path) if part != ".."] for path in written], found)

    def _named(self, written: list[str], split: str | None, listed: Mapping[str, Collection[Path]]) -> Path | None:
        roles = self._folder_roles

        def is_possible(image: Path) -> bool:
            if shared_tail(written, image.parts) == len(written) > 1:
                return True
            owner = roles[image.parent]
            if split and owner and owner != split and (split in roles.values() or image in listed.get(owner, ())):
                return False
            return not is_namesake(image, written[-3:-1], roles)

        named = self._by_name.get(folded(written[-1]), []) if written else []
        matches = list(filter(is_possible, closest(written, named)))
        if len(matches) > 1 and split:
            matches = [image for image in matches if roles[image.parent] == split]
        if len(matches) > 1 and shared_tail(written, matches[0].parts) == len(written):
            matches = outermost(matches, len(written))
        return matches[0] if len(matches) == 1 else None
