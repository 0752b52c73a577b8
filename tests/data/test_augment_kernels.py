"""The augmentation kernels against plain references, and against OpenCV."""

import colorsys

import numpy as np
import pytest

from yolort import _C
from yolort.data.augment import shrink

MOVES = [
    ((1.0, 1.0), (0.0, 0.0)),
    ((0.37, 1.9), (5.3, -7.7)),
    ((-1.3, -0.6), (90.2, 30.5)),
    ((2.5, 2.5), (-100.0, 3.0)),
    ((1.0, 1.0), (500.0, 0.0)),  # wholly outside, on each side
    ((1.0, 1.0), (-500.0, -500.0)),
]
COLOURS = [(0, 1, 1), (0.1, 1.5, 0.7), (-0.1, 0.6, 1.4), (0.5, 3, 3), (2.95, 1, 1), (-1e-9, 0, 1), (0.3, 1, 0)]


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def plain_warp(rgb, scale, offset, size, fill):
    def weights(axis, side):
        position = (np.arange(size[axis]) + 0.5 - offset[axis]) / scale[axis] - 0.5
        return (1 - np.abs(position[:, None] - np.arange(side))).clip(0)

    across, down = weights(0, rgb.shape[1]), weights(1, rgb.shape[0])
    return fill + np.einsum("yh,hwc,xw->yxc", down, rgb - float(fill), across, optimize=True)


def plain_recolour(pixel, hue, saturation, exposure):
    h, s, v = colorsys.rgb_to_hsv(*map(float, pixel))
    return colorsys.hsv_to_rgb((h + hue) % 1, min(s * saturation, 1), min(v * exposure, 255))


@pytest.mark.parametrize(("scale", "offset"), MOVES)
@pytest.mark.parametrize(("source", "size"), [((1, 1), (19, 3)), ((111, 19), (67, 45)), ((19, 37), (1, 1))])
def test_warp_rounds_the_plain_result(source, size, scale, offset):
    rgb = noise(*source)
    expected = plain_warp(rgb, scale, offset, size, 128)
    np.testing.assert_allclose(_C.warp(rgb, scale, offset, size, 128), expected, atol=0.501, rtol=0)


@pytest.mark.parametrize("change", COLOURS)
def test_recolour_rounds_the_plain_result(change):
    rgb = noise(111, 19)
    rgb[:3] = rgb[:3] // 86 * 127  # black, greys, and ties between channels
    expected = [[plain_recolour(pixel, *change) for pixel in row] for row in rgb]
    np.testing.assert_allclose(_C.recolour(rgb, *change), expected, atol=0.501, rtol=0)


@pytest.mark.parametrize("share", [0, 0.31, 1])
def test_blend_rounds_the_plain_result(share):
    first, second = noise(111, 19), noise(111, 19, seed=1)
    expected = first * float(share) + second * float(1 - share)
    np.testing.assert_allclose(_C.blend(first, second, share), expected, atol=0.501, rtol=0)


def test_opencv_agrees():
    cv2 = pytest.importorskip("cv2")

    rgb = noise(111, 67)
    for scale, offset in MOVES:
        matrix = np.column_stack([np.diag(scale), offset + (np.array(scale) - 1) / 2])  # it counts from pixel centres
        expected = cv2.warpAffine(rgb, matrix, (89, 45), borderValue=(128,) * 3)
        # OpenCV may round positions to 1/32 pixel.
        np.testing.assert_allclose(_C.warp(rgb, scale, offset, (89, 45), 128), expected.astype(int), atol=8)
    np.testing.assert_allclose(shrink(rgb, (40, 29)), cv2.resize(rgb, (40, 29)).astype(int), atol=1)
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2HSV))
    changed = cv2.merge([(hue + 36) % 360, (saturation * 1.5).clip(0, 1), value * 0.75])
    np.testing.assert_allclose(_C.recolour(rgb, 0.1, 1.5, 0.75), cv2.cvtColor(changed, cv2.COLOR_HSV2RGB), atol=0.51)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (_C.warp, (noise(4, 4), (0, 1), (0, 0), (4, 4), 0), "scale not zero"),
        (_C.warp, (noise(4, 4), (1, 1), (0, np.nan), (4, 4), 0), "finite"),
        (_C.warp, (noise(4, 4), (1, 1), (0, 0), (-1, 4), 0), "negative"),
        (_C.warp, (noise(4, 4)[:, ::2], (1, 1), (0, 0), (4, 4), 0), "contiguous"),
        (_C.recolour, (noise(4, 4)[..., 0], 0, 1, 1), "shape"),
        (_C.recolour, (noise(4, 4).astype(np.float32), 0, 1, 1), "uint8"),
        (_C.recolour, (noise(4, 4), np.inf, 1, 1), "finite"),
        (_C.recolour, (noise(4, 4), 0, -1, 1), "not negative"),
        (_C.blend, (noise(4, 4), noise(4, 5), 0.5), "one size"),
        (_C.blend, (noise(4, 4), noise(4, 4), np.nan), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_refused(kernel, arguments, message):
    with pytest.raises(ValueError, match=message):
        kernel(*arguments)
