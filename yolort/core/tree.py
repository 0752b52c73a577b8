"""A class hierarchy, as in YOLO9000's WordTree."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, read_lines, read_text


@dataclass(frozen=True)
class Tree:
    """`parents[k]` is the parent of class k, or -1. Parents come before their children.

    Each run of consecutive classes with one parent is a softmax group.
    """

    parents: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parents", tuple(self.parents))
        for node, parent in enumerate(self.parents):
            if not isinstance(parent, int) or not -1 <= parent < node:
                raise YolortError(f"class {node} has the parent {parent}. A parent must be -1 or an earlier class.")

    def ancestors(self, node: int) -> list[int]:
        """From the parent of `node` up to its root."""
        path = []
        while (node := self.parents[node]) >= 0:
            path.append(node)
        return path

    def descendants(self, nodes: Iterable[int]) -> list[int]:
        """`nodes` and everything below them."""
        found = set(nodes)
        for node, parent in enumerate(self.parents):
            if parent in found:
                found.add(node)
        return sorted(found)

    @functools.cached_property
    def groups(self) -> list[slice]:
        """The softmax groups, parents' before their children's."""
        starts = [k for k, parent in enumerate(self.parents) if k == 0 or parent != self.parents[k - 1]]
        return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(self.parents)], strict=True)]

    @functools.cached_property
    def table(self) -> np.ndarray:
        """What the kernels read, int32 [classes, 4]: parent, its group's start and end, and first child or -1."""
        parents = np.array(self.parents, np.int32)
        starts = np.flatnonzero(np.diff(parents, prepend=-2))
        sizes = np.diff(starts, append=len(parents))
        first_child = np.full(len(parents) + 1, -1)
        first_child[parents[starts]] = starts  # the roots land in the spare last slot
        columns = parents, np.repeat(starts, sizes), np.repeat(starts + sizes, sizes), first_child[:-1]
        return np.stack(columns, axis=1).astype(np.int32)


def read_tree(path: StrPath) -> tuple[Tree, tuple[str, ...]]:
    """A tree and its class names, from Darknet's `name parent` lines or from an indented outline."""
    lines = [(number, text) for number, text in read_lines(path) if not text.startswith("#")]
    if not lines:
        raise YolortError(f"{path}: holds no classes. Write one class a line.")
    limits.check(len(lines), limits.CLASSES, f"{path}: the number of classes", "Check that it is a tree file.")
    if re.fullmatch(r".+\s-1", lines[0][1]) or all(re.fullmatch(r".+\s-?\d+", text) for _, text in lines):
        return _read_numbered(path, lines)
    return _read_outline(path)


def _read_numbered(path: StrPath, lines: list[tuple[int, str]]) -> tuple[Tree, tuple[str, ...]]:
    names, parents = [], []
    for number, text in lines:
        if not (match := re.fullmatch(r"(.+)\s(-?\d{1,9})", text)):
            raise YolortError(f"{path}:{number}: {text[:60]!r} is not 'name parent'. Add the parent's index, or -1.")
        names.append(match[1].strip())
        parents.append(int(match[2]))
    for node, parent in enumerate(parents):
        where = f"{path}:{lines[node][0]}: {names[node]!r}"
        if not -1 <= parent < len(parents):
            raise YolortError(f"{where} has a missing parent, {parent}. Use -1 or an index below {len(parents)}.")
        if parent >= node:
            seen = {node}
            while 0 <= parent < len(parents) and parent not in seen:
                seen.add(parent)
                parent = parents[parent]
            cause = "leads into a cycle" if parent in seen else "comes before its parent"
            raise YolortError(f"{where} {cause}. List each parent above its children.")
    return Tree(tuple(parents)), tuple(names)


def _read_outline(path: StrPath) -> tuple[Tree, tuple[str, ...]]:
    """Classes are numbered level by level, which puts siblings side by side."""
    children: dict[str | None, list[str]] = {None: []}
    open_levels: list[tuple[int, str]] = []
    for number, line in enumerate(read_text(path).expandtabs().split("\n"), 1):
        name, indent = line.strip(), len(line) - len(line.lstrip())
        if not name or name.startswith("#"):
            continue
        if name in children:
            cause = "is its own ancestor, a cycle" if name in dict(open_levels).values() else "appears twice"
            raise YolortError(f"{path}:{number}: {name!r} {cause}. Give each class one place.")
        sibling_indent = indent
        while open_levels and open_levels[-1][0] >= indent:
            sibling_indent, _ = open_levels.pop()
        if sibling_indent != indent:
            raise YolortError(f"{path}:{number}: {name!r} has a missing parent. Indent it like its siblings.")
        children[open_levels[-1][1] if open_levels else None].append(name)
        children[name] = []
        open_levels.append((indent, name))
    names, parents = list(children[None]), [-1] * len(children[None])
    for node, name in enumerate(names):  # grows as it is walked
        names += children[name]
        parents += [node] * len(children[name])
    return Tree(tuple(parents)), tuple(names)
