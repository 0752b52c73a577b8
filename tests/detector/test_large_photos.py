"""A large JPEG is decoded at a reduced size for the network, and in full for whatever uses its pixels."""

import numpy as np
import pytest
from PIL import Image
from support.models import assert_same_boxes

from yolort import Detector, YolortError
from yolort.core.photo import full_size, read_for
from yolort.images import builtin_images, read_rgb


def photo(path, size, turn=1):
    exif = Image.Exif()
    exif[0x0112] = turn
    smooth = Image.open(builtin_images()[0]).resize((32, 32))  # so that it does not matter how it is shrunk
    smooth.resize(size, Image.Resampling.BILINEAR).save(path, quality=95, exif=exif)
    return path


@pytest.fixture(scope="module")
def detector(tiny_plan):
    with Detector(tiny_plan, conf=0.05, max_det=10) as opened:
        yield opened


@pytest.mark.parametrize(
    ("size", "factor"),
    [
        ((1920, 1080), 1),
        ((2400, 1680), 2),
        ((2401, 1680), 1),
        ((4032, 3024), 2),
        ((4800, 3360), 4),
        ((4802, 3360), 2),
        ((9600, 6720), 8),
        ((24000, 168), 1),
    ],
)
def test_the_factor_divides_the_sides_and_leaves_enough_pixels(size, factor, detector, tmp_path):
    frame = read_for(detector.spec, photo(tmp_path / "a.jpg", size))
    assert (full_size(frame), frame.size) == (size, (size[0] // factor, size[1] // factor))


@pytest.mark.parametrize("turn", [1, 6, 3])
def test_boxes_are_in_the_photos_own_pixels(turn, detector, tmp_path):
    path = photo(tmp_path / "a.jpg", (2400, 1680), turn)
    wanted = detector(read_rgb(path), color="rgb", max_det=3)
    for found in detector(path, max_det=3), *detector([path, path], max_det=3):
        assert_same_boxes(found, wanted, pixels=25, score=0.03, least=3)  # under one pixel of the network's input


def test_tiles_and_a_streams_frame_get_every_pixel(detector, tmp_path):
    path = photo(tmp_path / "a.jpg", (2400, 1680), 6)
    full = read_rgb(path)
    wanted = detector(path)
    assert_same_boxes(detector(path, tile=True), detector(full, color="rgb", tile=True), 0, 0)
    (result,) = detector.stream(path)
    path.unlink()
    assert_same_boxes(result.detections, wanted, 0, 0)
    assert result.size == (result.to_json()["width"], result.to_json()["height"]) == (1680, 2400)
    assert np.array_equal(result.frame[..., ::-1], full)


def test_a_truncated_photo_is_an_error(detector, tmp_path):
    path = photo(tmp_path / "a.jpg", (2400, 1680))
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(YolortError, match=r"a\.jpg: not a readable image"):
        detector(path)
