"""Matching a dataset's classes to a model's, by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.names import plain_name
from yolort.data.split import Sample, Split


class NoSharedClassError(YolortError):
    """A dataset is labelled, but with none of the model's classes."""


@dataclass(frozen=True)
class Matched:
    """A split in the model's numbering.

    Attributes:
        names: the model's names, then the dataset's that the model lacks.
        of_model: for each model class, the class that it is scored as: the first with its name.
        unknown: the classes with boxes that the model lacks.
        of_dataset: for each of the dataset's classes, the class that it is scored as.
    """

    names: tuple[str, ...]
    samples: list[Sample]
    of_model: np.ndarray
    unknown: list[str]
    of_dataset: np.ndarray

    def labelled_classes(self) -> list[int]:
        """The model's classes that the split has labels of. A class tree scores just these, at whatever depth."""
        return np.flatnonzero(np.isin(self.of_model, np.concatenate([one.class_id for one in self.samples]))).tolist()


def _numbered(names: Sequence[str]) -> bool:
    return all(plain_name(name) in (str(k), f"class{k}") for k, name in enumerate(names))


def match_classes(model_names: Sequence[str], split: Split) -> Matched:
    """An exact name wins, then one that differs in case, spacing or Darknet's spelling."""
    exact = {name: k for k, name in reversed(list(enumerate(model_names)))}
    plain = {plain_name(name): k for k, name in reversed(list(enumerate(model_names)))}
    ids = [exact.get(name, plain.get(plain_name(name), -1)) for name in split.names]
    nameless = not split.named and len(ids) <= len(model_names)
    unnamed_model = max(ids) < 0 and _numbered(model_names) and len(ids) == len(model_names)
    if (nameless or unnamed_model) and ids != list(range(len(ids))):
        log.warning(f"The {'dataset' if nameless else 'model'} has no class names: matching classes by number.")
        ids = [exact[name] for name in model_names[: len(ids)]]
    counts = split.boxes_per_class()
    if not any(count for k, count in zip(ids, counts, strict=True) if k >= 0):
        raise NoSharedClassError(
            f"no class in the split {split.name!r} ({_some(split.names)}) is one of the model's ({_some(model_names)})."
            " Check the dataset, or build with the right --names."
        )
    names, unknown = list(model_names), []
    for position, name in enumerate(split.names):
        if ids[position] < 0:
            ids[position] = len(names)
            names.append(name)
            unknown += [name] if counts[position] else []
    if unknown:
        log.warning(f"The model lacks {len(unknown)} of the dataset's classes, which score 0: {_some(unknown)}.")
    of_dataset = np.array(ids)
    samples = [replace(sample, class_id=of_dataset[sample.class_id]) for sample in split.samples]
    return Matched(tuple(names), samples, np.array([exact[name] for name in model_names]), unknown, of_dataset)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
