"""Rotated boxes, as rows of centre x and y, width, height, and the angle of the width: radians, clockwise on screen."""

import numpy as np

_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def axes_of(angle: np.ndarray) -> np.ndarray:
    """[..., 2, 2]: the unit vectors along the width and along the height."""
    cosine = np.cos(angle)
    sine = np.sin(angle)
    return np.stack([np.stack([cosine, sine], -1), np.stack([-sine, cosine], -1)], -2)


def corners_of(xywhr: np.ndarray) -> np.ndarray:
    """[..., 4, 2], clockwise from the one that is the top left at an angle of 0."""
    offsets = (_SIGNS * xywhr[..., None, 2:4] / 2) @ axes_of(xywhr[..., 4])
    return (xywhr[..., None, :2] + offsets).astype(xywhr.dtype)


def upright_around(xywhr: np.ndarray) -> np.ndarray:
    corners = corners_of(xywhr)
    return np.concatenate([corners.min(-2), corners.max(-2)], -1)


@np.errstate(all="ignore")
def probiou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of boxes that broadcast against each other: one less the Hellinger distance between their Gaussians."""

    def covariance(boxes: np.ndarray) -> np.ndarray:
        axes = axes_of(boxes[..., 4].astype(np.float64))
        return axes.swapaxes(-1, -2) @ (axes * np.square(boxes[..., 2:4, None], dtype=np.float64) / 12)

    mean = (covariance(a) + covariance(b)) / 2
    xx, xy, yy = mean[..., 0, 0], mean[..., 0, 1], mean[..., 1, 1]
    dx, dy = a[..., 0] - b[..., 0], a[..., 1] - b[..., 1]
    determinant = xx * yy - xy * xy
    areas = abs(a[..., 2] * a[..., 3] / 12) * abs(b[..., 2] * b[..., 3] / 12)
    distance = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / determinant / 8 + np.log(determinant / areas) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(0)))
