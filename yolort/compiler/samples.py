"""The images behind --verify-on and --calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, reading
from yolort.data.dataset import open_dataset
from yolort.data.paths import data_files
from yolort.images import is_image

T = TypeVar("T")


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most`, evenly from first to last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def image_paths(data: StrPath, most: int) -> list[Path]:
    """From an image, a folder of images at any depth, or a dataset's file."""
    path = Path(data)
    with reading(path):
        path.stat()
    if path.is_dir():
        paths = sorted(filter(is_image, data_files(path)))
    elif is_image(path):
        paths = [path]
    else:
        dataset = open_dataset(path)
        paths = [sample.image for sample in dataset.read(dataset.validation_split).samples]
    if not paths:
        raise YolortError(f"{path}: holds no images. Pass an image, a folder of them, or a dataset.")
    return spread(paths, most)
