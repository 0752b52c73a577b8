"""Which split a file or folder stands for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

ALL = "all"  # the one split of a dataset that has none
OTHER = "other"  # what lies outside the folders of a dataset's splits
_ROLES = {"trainval": "trainval", "train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation"), "val")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def role(name: str) -> str | None:
    """The split that a name such as "instances_val2017" or "Valid" stands for."""
    return next((_ROLES[word] for word in reversed(_words(name)) if word in _ROLES), None)


def role_of_path(path: Path, root: Path) -> str | None:
    """The split named by the last part of `path` below `root` that names one."""
    return next(filter(None, map(role, reversed(path.relative_to(root).parts))), None)


def _are_splits(siblings: Collection[str]) -> bool:
    """All are named like splits, or two differ in nothing else. "train" beside "bus" and "car" is a class."""
    roles = defaultdict(set)
    for name in filter(role, siblings):
        roles[tuple(word for word in _words(name) if word not in _ROLES)].add(role(name))
    return all(map(role, siblings)) or any(len(alike) > 1 for alike in roles.values())


class SplitFolders:
    """Tells the split of any folder under `root`, from the folders that hold labelled images."""

    def __init__(self, root: Path, labelled: Iterable[Path]) -> None:
        children = defaultdict(set)
        for folder in set(labelled):
            for step in (folder, *folder.parents)[: len(folder.parts) - len(root.parts)]:
                children[step.parent].add(step.name)
        # For each folder that is divided into splits, how many there are.
        self._divided = {
            parent: len(set(filter(None, map(role, names)))) for parent, names in children.items() if _are_splits(names)
        }

    def split_of(self, folder: Path) -> str:
        """The innermost division into several splits decides, or else the outermost folder that is a split."""
        steps = [step for step in (folder, *folder.parents) if step.parent in self._divided and role(step.name)]
        deciding = [step for step in steps if self._divided[step.parent] > 1] or steps[::-1]
        if deciding and (split := role(deciding[0].name)):
            return split
        return OTHER if self._divided else ALL
