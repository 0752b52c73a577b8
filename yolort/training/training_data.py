"""The images that a run learns from, with their classes numbered as the model will have them."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, read_lines, read_names
from yolort.common.names import plain_name
from yolort.core.tree import Tree, read_tree
from yolort.data.dataset import open_class_folders, open_dataset
from yolort.data.report import log_dataset, log_split
from yolort.data.split import Note, Split

_FULL_LIST = "see dataset.json in the run's folder."


@dataclass(frozen=True)
class TrainingData:
    """`class_only` are the images with a class but no box that a detector with a `tree` also trains on."""

    path: Path
    train: Split
    val: Split
    class_only: Split | None = None
    tree: Tree | None = None
    orphans: tuple[Note, ...] = ()  # the files that are in no split

    def digest(self) -> str:
        """Of the names and labels but not the paths, so that a run and its data can move."""
        digest = hashlib.sha256(ascii((self.train.names, self.tree)).encode())
        for sample in self.train.samples + (self.class_only.samples if self.class_only else []):
            digest.update(sample.xyxy.tobytes() + sample.class_id.tobytes() + b";")
        return digest.hexdigest()


def gather(data: StrPath, boxed: bool, seed: int) -> TrainingData:
    """Read and report a dataset of boxes, or one of a folder for each class."""
    dataset = open_dataset(data) if boxed else open_class_folders(data)
    log_dataset(dataset, _FULL_LIST)
    train, val = dataset.for_training(seed)
    for split in train, val:
        log_split(split, _FULL_LIST)
    return TrainingData(dataset.path, train, val, orphans=tuple(dataset.notes))


def on_tree(
    training_data: TrainingData, tree_file: StrPath, tree_map: StrPath | None, class_images: StrPath | None
) -> TrainingData:
    """With each class moved to its place in the tree: by its name, or for the boxes by a Darknet .map file."""
    tree = _NamedTree(Path(tree_file))
    mapped = tree.read_map(tree_map, training_data.train.names) if tree_map else {}
    train, val = (tree.place(split, training_data.path, mapped) for split in (training_data.train, training_data.val))
    class_only = None
    orphans = training_data.orphans
    if class_images is not None:
        dataset = open_class_folders(class_images)
        log_dataset(dataset, _FULL_LIST)
        log_split(split := dataset.read(dataset.training_split), _FULL_LIST)
        class_only = tree.place(split, dataset.path, {})
        orphans += tuple(dataset.notes)
    return TrainingData(training_data.path, train, val, class_only, tree.tree, orphans)


class _NamedTree:
    """A class goes by its label in the tree, and by its line in a .names twin: 9k.tree has WordNet ids, not words."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tree, labels = read_tree(path)
        twin = path.with_suffix(".names")
        self.names = labels
        if path.suffix.lower() == ".tree" and twin.is_file() and len(names := read_names(twin)) == len(labels):
            log.info(f"Class names: {twin}")
            self.names = names
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._plain: dict[str, set[int]] = defaultdict(set)
        for node, name in (*enumerate(labels), *enumerate(self.names)):
            self._exact[name].add(node)
            self._plain[plain_name(name)].add(node)

    def _node(self, name: str, where: object) -> int:
        nodes = self._exact.get(name) or self._plain.get(plain_name(name))
        if not nodes:
            raise YolortError(f"{where}: the class {name!r} is not in {self.path}. Add it there, or rename it.")
        if len(nodes) > 1:
            raise YolortError(
                f"{where}: {name!r} names the classes {sorted(nodes)} of {self.path}."
                " Use its own label from the tree, or give the dataset's classes with --tree-map."
            )
        return min(nodes)

    def read_map(self, path: StrPath, names: Sequence[str]) -> dict[str, int]:
        lines = read_lines(path)
        if len(lines) != len(names):
            raise YolortError(f"{path}: has {len(lines)} lines for the dataset's {len(names)} classes. Give one each.")
        numbers = {str(node): node for node in range(len(self.names))}
        nodes = [numbers[text] if text in numbers else self._node(text, f"{path}:{line}") for line, text in lines]
        return dict(zip(names, nodes, strict=True))

    def place(self, split: Split, source: Path, mapped: Mapping[str, int]) -> Split:
        used = {k for sample in split.samples for k in sample.class_id.tolist()}
        nodes = np.full(len(split.names), -1)
        for k in sorted(used):
            nodes[k] = mapped[name] if (name := split.names[k]) in mapped else self._node(name, source)
        samples = [replace(sample, class_id=nodes[sample.class_id]) for sample in split.samples]
        return replace(split, names=self.names, samples=samples, named=True)
