"""One mask, set of keypoints or rotated box for each object, from the rows that show its parts."""

from collections.abc import Sequence

import numpy as np

from yolort.core.masks import CroppedMasks, windows_of
from yolort.core.rotated import axes_of, corners_of


def joined_keypoints(keypoints: np.ndarray, objects: Sequence[list[int]]) -> np.ndarray:
    """Each point comes from the part that is surest of it."""
    joined = np.empty((len(objects), *keypoints.shape[1:]), np.float32)
    for points, rows in zip(joined, objects, strict=True):
        points[:] = keypoints[rows][keypoints[rows, :, 2].argmax(0), np.arange(len(points))]
    return joined


def joined_rotated(xywhr: np.ndarray, objects: Sequence[list[int]]) -> np.ndarray:
    """The box around all parts, at the angle of the longest, which shows the object's direction best."""
    joined = xywhr[[rows[0] for rows in objects]]
    for box, rows in zip(joined, objects, strict=True):
        if len(rows) > 1:
            angle = xywhr[rows[xywhr[rows, 2:4].max(1).argmax()], 4]
            along = corners_of(xywhr[rows]).reshape(-1, 2) @ axes_of(angle).T
            box[:] = *((along.min(0) + along.max(0)) / 2 @ axes_of(angle)), *np.ptp(along, axis=0), angle
    return joined


def joined_masks(passes: Sequence[CroppedMasks], objects: Sequence[list[int]], xyxy: np.ndarray) -> CroppedMasks:
    """The union of the parts, inside each object's box. Rows count through all passes."""
    parts = CroppedMasks(np.concatenate([one.windows for one in passes]), [bits for one in passes for bits in one.bits])
    windows = windows_of(xyxy)

    def union(window: np.ndarray, rows: list[int]) -> np.ndarray:
        crop = np.zeros((window[2:] - window[:2])[::-1], bool)
        for row in rows:
            start = np.maximum(window[:2], parts.windows[row, :2])
            end = np.maximum(np.minimum(window[2:], parts.windows[row, 2:]), start)
            crop[_slices(start, end, window[:2])] |= parts[row][_slices(start, end, parts.windows[row, :2])]
        return crop

    return CroppedMasks.from_crops(windows, map(union, windows, objects))


def _slices(start: np.ndarray, end: np.ndarray, origin: np.ndarray) -> tuple[slice, slice]:
    return slice(start[1] - origin[1], end[1] - origin[1]), slice(start[0] - origin[0], end[0] - origin[0])
