"""Decoding a split's images for training, with a cache of bounded size."""

import threading
from collections.abc import Sequence

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.data.augment import GREY, LabelledImage, shrink
from yolort.data.split import Note, Sample
from yolort.images import read_rgb
from yolort.images.bit_depth import DepthError

CACHE_BYTES = 2**30


class ImageCache:
    """`images[index]`, shrunk until it just covers `size`. Any thread may ask.

    The cache keeps the first images that fit. Under shuffling, evicting them would gain nothing.
    An image that turns out to be damaged is reported once, listed in `notes`, and replaced by an empty grey one.
    """

    def __init__(
        self, samples: Sequence[Sample], size: tuple[int, int], cache_bytes: int = CACHE_BYTES, bits: int | None = None
    ) -> None:
        self.samples = samples
        self.size = size
        self.bits = bits
        self.notes: list[Note] = []
        self._room = cache_bytes
        self._cache: dict[int, LabelledImage] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> LabelledImage:
        if index in self._cache:
            return self._cache[index]
        sample = self.samples[index]
        try:
            rgb = read_rgb(sample.image, self.bits)
        except DepthError:  # the image is sound, and the user can give its depth
            raise
        except YolortError as error:
            return self._replace_damaged(index, error)
        if (scale := max(np.divide(self.size, sample.size))) < 1:
            width, height = (max(1, round(side * scale)) for side in sample.size)
            rgb = shrink(rgb, (width, height))
        corners = sample.xyxy * np.tile(np.divide(rgb.shape[1::-1], sample.size), 2)
        image = LabelledImage(rgb, np.column_stack([sample.class_id, corners, np.ones(len(corners))])[~sample.crowd])
        with self._lock:
            if index not in self._cache and rgb.nbytes <= self._room:
                self._room -= rgb.nbytes
                self._cache[index] = image
        return image

    def _replace_damaged(self, index: int, error: YolortError) -> LabelledImage:
        with self._lock:
            if index not in self._cache:
                log.warning(f"Not trained on: {error}")
                self.notes.append(Note.of(self.samples[index].image, f"image dropped: {error}", dropped=True))
                self._cache[index] = LabelledImage(np.full((8, 8, 3), GREY, np.uint8), np.zeros((0, 6)))
            if len(self.notes) > max(1, len(self) // 2):
                raise YolortError(f"most of the training images cannot be read; the last is {error}")
        return self._cache[index]
