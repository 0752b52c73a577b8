"""Masks that are held only inside their boxes, at a bit a pixel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolort import _C


def windows_of(xyxy: np.ndarray) -> np.ndarray:
    """The left, top, right and bottom of the pixels in each box: those with left <= x < right, and likewise y."""
    windows = np.ceil(xyxy.clip(0)).astype(np.int64)
    windows[:, 2:] = np.maximum(windows[:, 2:], windows[:, :2])
    return windows


def packed_shapes(windows: np.ndarray) -> np.ndarray:
    """The lines of each mask, and the bytes of a line."""
    return np.column_stack([windows[:, 3] - windows[:, 1], (windows[:, 2] - windows[:, 0] + 7) // 8])


@dataclass(frozen=True, eq=False, repr=False)
class CroppedMasks:
    """`cropped_masks[i]` is one mask inside its window, as bool [height, width]."""

    windows: np.ndarray  # [n, 4] int64: left, top, right and bottom in the frame's pixels
    bits: Sequence[np.ndarray]  # each is uint8 [lines, bytes], with a line's first pixel in the lowest bit

    @classmethod
    def from_packed(cls, windows: np.ndarray, packed: np.ndarray) -> "CroppedMasks":
        """From what the masks op wrote for one image."""
        shapes = packed_shapes(windows)
        ends = np.cumsum(shapes.prod(1)).tolist()
        parts = zip([0, *ends], ends, shapes.tolist(), strict=False)
        return cls(windows, [packed[start:end].reshape(shape) for start, end, shape in parts])

    @classmethod
    def from_crops(cls, windows: np.ndarray, crops: Iterable[np.ndarray]) -> "CroppedMasks":
        return cls(windows, [np.packbits(crop, axis=1, bitorder="little") for crop in crops])

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> np.ndarray:
        left, _, right, _ = self.windows[index].tolist()
        return np.unpackbits(self.bits[index], axis=1, count=right - left, bitorder="little").view(bool)

    def take(self, rows: np.ndarray) -> "CroppedMasks":
        return CroppedMasks(self.windows[rows], [self.bits[row] for row in rows.tolist()])

    def areas(self) -> list[int]:
        return [int(np.count_nonzero(self[index])) for index in range(len(self))]

    def full(self, size: tuple[int, int]) -> np.ndarray:
        """bool [n, height, width], for a frame of this width and height."""
        masks = np.zeros((len(self), size[1], size[0]), bool)
        for index, (left, top, right, bottom) in enumerate(self.windows.tolist()):
            masks[index, top:bottom, left:right] = self[index]
        return masks

    def polygon(self, index: int) -> np.ndarray:
        """[corners, 2] in the frame, within a pixel of the mask's edge. Lines of no width join its parts and holes."""
        return _C.outline(self[index].view(np.uint8)) + self.windows[index, :2]

    def rle(self, index: int, size: tuple[int, int]) -> dict[str, Any]:
        """COCO's uncompressed run-length encoding: down each column, starting with a run of background."""
        width, height = size
        left, top = self.windows[index, :2].tolist()
        crop = self[index]
        changes = np.zeros((len(crop) + 1, crop.shape[1]), bool)
        changes[:-1] = crop
        changes[1:] ^= crop
        rows, columns = np.divmod(np.flatnonzero(changes), max(crop.shape[1], 1))
        places, times = np.unique((columns + left) * height + rows + top, return_counts=True)
        starts = places[(times == 1) & (places < width * height)]  # a run may go on at the top of the next column
        return {"size": [height, width], "counts": np.diff(starts, prepend=0, append=width * height).tolist()}
