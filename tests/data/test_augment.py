import numpy as np
import pytest
from PIL import Image

from yolort.data.augment import Augmentation, Augmenter, LabelledImage, mix, recolour, warp
from yolort.data.image_cache import ImageCache
from yolort.data.split import Collector, Label


def blocks():
    """A red block of class 0 and a green one of class 1."""
    rgb = np.zeros((60, 100, 3), np.uint8)
    rgb[10:30, 10:40, 0] = rgb[35:55, 60:90, 1] = 255
    return LabelledImage(rgb, np.array([(0, 10, 10, 40, 30, 1), (1, 60, 35, 90, 55, 1)], float))


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_and_classes_follow_their_pixels(resize, mosaic):
    amounts = Augmentation(0.3, 1.5, 0.3, hue=0, saturation=1, exposure=1, flip_vertical=0.5, mosaic=mosaic, mixup=0)
    augment = Augmenter(amounts, (160, 96), resize, np.random.default_rng(0), blocks)
    results = [augment(blocks()) for _ in range(50)]
    assert sum(len(boxes) for _, boxes in results) > 50
    for rgb, boxes in results:
        assert rgb.shape == (96, 160, 3)
        for k, left, top, right, bottom, _ in boxes.round().astype(int):
            assert (rgb[top + 1 : bottom - 1, left + 1 : right - 1, k] > 200).all()


def test_a_mirror_is_exact():
    rgb, boxes = warp(blocks(), np.array([-1.0, 1.0]), np.array([100.0, 0.0]), (100, 60))
    assert (rgb == blocks().rgb[:, ::-1]).all()
    assert boxes.tolist() == [[0, 60, 10, 90, 30, 1], [1, 10, 35, 40, 55, 1]]


def test_a_box_that_leaves_the_picture_takes_its_class_along():
    assert warp(blocks(), np.ones(2), np.array([-35.0, 0.0]), (45, 60)).boxes.tolist() == [[1, 25, 35, 45, 55, 1]]


def test_colour():
    red = np.array([[(200, 0, 0)]], np.uint8)
    assert recolour(red, 1 / 3, 1, 1).tolist() == [[[0, 200, 0]]]
    assert recolour(red, -1 / 3, 1, 1.5).tolist() == [[[0, 0, 255]]]
    np.testing.assert_allclose(recolour(red, 0, 0.5, 0.5), [[(100, 50, 50)]], atol=1)


def test_mix_up_weights_boxes_by_their_share():
    rgb, boxes = mix(blocks(), LabelledImage(np.zeros((60, 100, 3), np.uint8), blocks().boxes[:1]), 0.8)
    assert rgb[20, 20, 0] == 204
    np.testing.assert_allclose(boxes[:, 5], [0.8, 0.8, 0.2])


def test_pictures_shrink_keep_to_their_cache_and_report_damage(tmp_path, caplog):
    collector = Collector(need_images=True)
    for name in "abc":
        noise = np.random.default_rng(0).integers(0, 255, (200, 400, 3), np.uint8)
        Image.fromarray(noise).save(path := tmp_path / f"{name}.jpg")
        collector.add("", path, [Label("", 0, (40, 20, 80, 100)), Label("", 0, (0, 0, 9, 9), crowd=True)])
    path.write_bytes(path.read_bytes()[:2000])
    pictures = ImageCache(collector.samples, (100, 100), cache_bytes=100 * 200 * 3)
    assert pictures[0].rgb.shape == (100, 200, 3)
    assert pictures[0].boxes.tolist() == [[0, 20, 10, 40, 50, 1]]
    assert pictures[0] is pictures[0]
    assert pictures[1] is not pictures[1]
    assert len(pictures[2].boxes) == len(pictures[2].boxes) == 0
    assert caplog.text.count("c.jpg") == len(pictures.notes) == 1
