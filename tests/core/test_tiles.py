"""Tiles, with a stand-in detector that reports the rectangles painted in whatever it is shown."""

from collections import Counter

import numpy as np
import pytest

from yolort import Detections, Detector, build
from yolort.core import tiles
from yolort.core.frame import Frame, as_frame
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.core.tiles import detect_tiled, shrinks_a_lot, tile_windows

SPEC = Spec((64, 64), (), ("ant", "bee"))
SIZE = 401, 263


def find_painted(frames, settings):
    """Each grey level is an object. Nothing is found in the whole frame, as if the objects were too small for it."""
    results = []
    for frame in frames:
        pixels = frame.arrays[0][..., 0]
        levels = np.unique(pixels[pixels > 0])[::-1] if frame.size != SIZE else np.zeros(0, int)
        places = [np.nonzero(pixels == level) for level in levels]
        xyxy = np.array([(x.min(), y.min(), x.max() + 1, y.max() + 1) for y, x in places], np.float32).reshape(-1, 4)
        results.append(Detections(xyxy, (levels / 255).astype(np.float32), np.zeros(len(levels), np.int32), spec=SPEC))
    return results


def tiled(boxes, detect=find_painted, **settings):
    pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right] = 255 - index
    return detect_tiled(detect, as_frame(pixels), SPEC, Settings(**settings))


def test_nothing_found():
    found = tiled([])
    assert (found.xyxy.shape, found.class_id.dtype, found.truncated) == ((0, 4), np.int32, False)


@pytest.mark.parametrize("iou", [0.45, 1])
def test_an_object_gets_one_whole_box_wherever_the_tiles_cut_it(iou):
    random = np.random.default_rng(0)
    for _ in range(60):
        sides = random.integers(4, random.choice([30, 250]), 2)
        corner = random.integers(0, SIZE - sides + 1)
        box = [*corner, *(corner + sides)]
        assert tiled([box], iou=iou).xyxy.tolist() == [box]


def test_neighbours_stay_apart_and_max_det_keeps_the_best():
    boxes = [[x, y, x + 30, y + 40] for x in range(0, 360, 30) for y in (20, 60, 100)]
    for max_det in len(boxes), 5:
        found = tiled(boxes, max_det=max_det)
        assert (found.xyxy.tolist(), found.truncated) == (boxes[:max_det], max_det == 5)


def test_a_tile_that_was_truncated_marks_the_result():
    def detect(frames, settings):
        *results, last = find_painted(frames, settings)
        return [*results, Detections(last.xyxy, last.confidence, last.class_id, truncated=True)]

    assert tiled([[5, 5, 20, 20]], detect).truncated


@pytest.mark.parametrize(
    ("class_id", "settings", "count"), [(0, {"iou": 1}, 2), (1, {}, 2), (0, {}, 1), (1, {"agnostic": True}, 1)]
)
def test_overlapping_objects_are_kept_as_nms_would_keep_them(class_id, settings, count):
    """The whole frame shows the first object, and a tile shows both."""

    def detect(frames, _):
        both = Detections(
            np.array([[10.0, 10, 40, 40], [12, 10, 42, 40]]), np.array([0.8, 0.7]), np.array([0, class_id])
        )
        first = Detections(both.xyxy[:1], np.array([0.9]), np.array([0]))
        return [first, both, *[both[:0]] * (len(frames) - 2)]

    assert len(tiled([], detect, **settings)) == count


@pytest.mark.parametrize(
    ("box", "confidence", "class_id", "count"),
    [
        ([40, 30, 64, 50], 0.5, 0, 1),
        ([40, 30, 63.5, 50], 0.5, 0, 1),
        ([40, 30, 55, 50], 0.5, 0, 2),  # uncut: a small object in front of a large one
        ([40, 30, 64, 50], 0.95, 0, 2),
        ([40, 30, 64, 50], 0.5, 1, 2),
        ([0, 0, 64, 12], 0.5, 0, 2),  # mostly outside
    ],
)
def test_a_cut_part_in_a_better_uncut_box_of_its_class_is_dropped(box, confidence, class_id, count):
    def detect(frames, _):
        large = Detections(np.array([[10.0, 10, 300, 250]]), np.array([0.9]), np.array([0]))
        part = Detections(np.array([box], float), np.array([confidence]), np.array([class_id]))
        return [large, part, *[part[:0]] * (len(frames) - 2)]

    found = tiled([], detect)
    assert len(found) == count
    assert [10, 10, 300, 250] in found.xyxy.tolist()


@pytest.mark.parametrize(("box", "count"), [([40, 10, 64, 30], 1), ([40, 40, 64, 64], 0)])
def test_a_box_cut_on_two_sides_needs_another_tile_to_find_it(box, count):
    def detect(frames, _):
        found = Detections(np.array([box], float), np.array([0.5]), np.array([0]))
        return [found[:0], found, *[found[:0]] * (len(frames) - 2)]

    assert len(tiled([], detect)) == count


def test_merging_compares_each_box_only_with_its_neighbours(monkeypatch):
    """Four times the boxes, on four times the area, take far less than sixteen times the comparisons."""

    def detect(frames, _):
        xyxy = np.array([[x, y, x + 4, y + 4] for x in range(14, 50, 8) for y in range(14, 50, 8)], np.float32)
        found = Detections(xyxy, np.full(len(xyxy), 0.5), np.zeros(len(xyxy), int))
        return [found[:0], *[found] * (len(frames) - 1)]

    rivals = tiles._Merger._rivals

    def comparisons(side):
        counts = []

        def counted(*given):
            rows = rivals(*given)
            counts.append(len(rows))
            return rows

        monkeypatch.setattr(tiles._Merger, "_rivals", counted)
        detect_tiled(detect, as_frame(np.zeros((side, side), np.uint8)), SPEC, Settings(max_det=10**5))
        return sum(counts)

    assert 0 < comparisons(496) < 8 * comparisons(256)


@pytest.mark.parametrize("layout", ["rgb", "nv12", "i420"])
def test_tiles_are_views_that_cover_the_frame(layout):
    def noise(*shape):
        return np.random.default_rng(len(shape)).integers(0, 256, shape, np.uint8)

    y, uv = noise(263, 401), noise(132, 201, 2)
    frame = {
        "rgb": as_frame(noise(3, 263, 401)),
        "nv12": Frame.nv12(y, uv, "bt709", full_range=True),
        "i420": Frame.i420(y, uv[..., 0], uv[..., 1]),
    }[layout]
    whole, covered = frame.bgr(), np.zeros(y.shape, bool)
    for left, top, right, bottom in tile_windows(frame.size, SPEC):
        tile = frame.view((left, top, right, bottom))
        assert all(map(np.shares_memory, tile.arrays, frame.arrays))
        assert np.array_equal(tile.bgr(), whole[top:bottom, left:right])
        covered[top:bottom, left:right] = True
    assert covered.all()


@pytest.mark.gpu
def test_tiles_of_a_device_frame_are_views():
    import torch

    y, uv = (torch.randint(256, shape, dtype=torch.uint8).cuda() for shape in ((200, 300), (100, 150, 2)))
    frame = Frame.nv12(y, uv)
    tile = frame.view((40, 20, 136, 116))
    assert tile.on_device
    assert tile.arrays[0].data_ptr() == y.data_ptr() + 20 * 300 + 40
    assert np.array_equal(tile.bgr(), frame.bgr()[20:116, 40:136])


@pytest.mark.gpu
def test_a_gpu_plan_finds_the_same_in_tiles_on_the_host_and_on_the_device(tiny_files, tmp_path):
    import torch

    build(tmp_path / "gpu.plan", tiny_files[0], backend="cuda", precision="fp32", batch=2)
    random = np.random.default_rng(0)
    y, uv = (random.integers(0, 256, shape, np.uint8) for shape in ((80, 130), (40, 65, 2)))
    frames = Frame.nv12(y, uv), Frame.nv12(torch.from_numpy(y).cuda(), torch.from_numpy(uv).cuda())
    with Detector(tmp_path / "gpu.plan", conf=0.05, tile=True) as detector:
        on_host, on_device = (detector(frame).to_json() for frame in frames)
        assert on_host == on_device != detector(frames[0], tile=False).to_json()


def test_a_plan_keeps_its_thresholds_by_class_and_a_small_frame_needs_no_tiles(tiny_plan):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    with Detector(tiny_plan, conf={"ant": 0.05, "bee": 1, "cat": 0.1}) as detector:
        large, small = (
            detect_tiled(detector.detect, as_frame(part), detector.spec, detector.settings())
            for part in (pixels, pixels[:64, :60])
        )
        assert small.to_json() == detector(pixels[:64, :60]).to_json()
    assert len(large) > len(small)
    assert (large.confidence > np.array([0.05, 1, 0.1])[large.class_id]).all()
    assert (np.diff(large.confidence) <= 0).all()
    assert ((large.xyxy >= 0) & (large.xyxy <= (300, 200, 300, 200))).all()


def test_tiles_start_at_the_size_of_the_input_and_double():
    windows = tile_windows((3840, 2160), Spec((640, 384), (), ("ant",)))
    sizes = Counter((right - left, bottom - top) for left, top, right, bottom in windows)
    assert sizes == {(640, 384): 64, (1280, 768): 16, (2560, 1536): 4}


def test_shrinking_a_lot_is_more_than_eight_times():
    assert [shrinks_a_lot(size, SPEC) for size in ((512, 512), (513, 10), (10, 513))] == [False, True, True]
