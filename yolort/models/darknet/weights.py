"""Darknet's .weights files: a header, then every layer's floats with no names, shapes or checksum."""

import itertools
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic, reading
from yolort.models.darknet.layers import Weighted
from yolort.models.darknet.network import Darknet


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    version: tuple[int, int, int]
    header_bytes: int
    size: int

    @classmethod
    def open(cls, path: StrPath) -> "WeightsFile":
        path = Path(path)
        with reading(path), path.open("rb") as file:
            start, size = file.read(256), path.stat().st_size
        if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
            raise YolortError(f"{path}: is an HTML page of {size:,} bytes, not weights. Download the file itself.")
        if start.startswith(b"version https://git-lfs"):
            raise YolortError(f"{path}: is a Git LFS pointer, not weights. Run `git lfs pull`.")
        if size < 20:
            raise YolortError(f"{path}: has only {size} bytes, so it is truncated. Download it again.")
        version = struct.unpack("<3I", start[:12])
        if max(version) > 1000:
            raise YolortError(f"{path}: does not start like Darknet weights. Pass a .weights file or a checkpoint.")
        return cls(path, version, 20 if version[0] * 10 + version[1] >= 2 else 16, size)

    @property
    def letterboxed(self) -> bool:
        """Only pjreddie's Darknet writes version 0.2.0, and it always letterboxes."""
        return self.version == (0, 2, 0)

    @property
    def floats(self) -> float:
        return (self.size - self.header_bytes) / 4

    def ends_on_a_layer(self, network: Darknet) -> bool:
        counts = (sum(tensor.numel() for tensor in layer.stored()) for layer in network.steps)
        return self.floats > 0 and self.floats in set(itertools.accumulate(counts))

    def mismatch(self, network: Darknet) -> YolortError:
        needed = self.header_bytes + 4 * network.stored_count()
        cause = "it is truncated, or of another cfg" if self.size < needed else "it is of another cfg"
        return YolortError(
            f"{self.path}: has {self.size:,} bytes but {network.sections[0].source} needs {needed:,}: {cause}. "
            "Download it again, or pass the cfg and classes that it was trained with."
        )

    def load_into(self, network: Darknet) -> int:
        """Fill an allocated network's layers until the file ends, and return how many that reached."""
        with reading(self.path), self.path.open("rb") as file, torch.no_grad():
            file.seek(self.header_bytes)
            for index, layer in enumerate(network.steps):
                if file.tell() == self.size:
                    return index
                for tensor in layer.stored():
                    values = np.fromfile(file, "<f4", tensor.numel())
                    is_variance = isinstance(layer, Weighted) and layer.norm and tensor is layer.norm.running_var
                    if not np.isfinite(values).all() or (is_variance and values.min() < 0):
                        raise YolortError(
                            f"{self.path}: layer {index} holds NaN, infinity or a negative variance. The file is "
                            "damaged, of another cfg, or from a training that diverged. Use other weights."
                        )
                    tensor.copy_(torch.from_numpy(values).view_as(tensor))
        return len(network.steps)


def write_weights(network: Darknet, path: StrPath, letterboxed: bool = False) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(struct.pack("<3IQ", 0, 2, 0 if letterboxed else 5, 0))
        for tensor in network.stored():
            file.write(tensor.numpy(force=True).astype("<f4").tobytes())
