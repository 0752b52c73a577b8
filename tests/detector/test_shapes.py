"""Masks, keypoints and rotated boxes of trained models, from a frame to each output and score."""

import csv
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import yolort
from yolort import Detections, Detector
from yolort.core.masks import CroppedMasks
from yolort.evaluation.evaluate import evaluate
from yolort.images import builtin_images, read_rgb

pytestmark = pytest.mark.slow
MODELS = {"masks": "yolov8n-seg_640_float", "keypoints": "yolov8n-pose_640_float", "xywhr": "yolov8n-obb_1024_float"}
SCORES = {"masks": "mask_ap50", "keypoints": "keypoint_ap50", "xywhr": "ap50"}


@pytest.fixture(scope="module")
def plans(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for task, name in MODELS.items():
        yolort.build(folder / f"{task}.plan", data / f"models/onnx/{name}.onnx", backend="cpu")
    return {task: folder / f"{task}.plan" for task in MODELS}


@pytest.fixture(params=MODELS)
def task(request):
    return request.param


@pytest.fixture
def photo(task, data):
    return min((data / "dota8").rglob("P1470*.jpg")) if task == "xywhr" else builtin_images()[0]


@pytest.fixture
def detector(task, plans):
    with Detector(plans[task]) as opened:
        yield opened


def test_only_its_own_shapes_are_there_and_they_follow_an_index(task, detector, photo):
    found = detector(photo, conf=0.05)
    assert [name for name in MODELS if getattr(found, name) is not None] == [task]
    assert np.array_equal(getattr(found[::-1], task), getattr(found, task)[::-1])
    assert getattr(found[:0], task).shape == (0, *getattr(found, task).shape[1:])


def test_a_region_gives_shapes_in_the_whole_frames_pixels(task, detector, photo):
    rgb = read_rgb(photo)
    frame = np.pad(rgb, ((70, 5), (33, 9), (0, 0)))
    alone = detector(rgb, color="rgb")
    placed = detector(frame, color="rgb", roi=(33, 70, 33 + rgb.shape[1], 70 + rgb.shape[0]))
    assert len(alone) > 0
    if task == "masks":
        assert np.array_equal(placed.masks, np.pad(alone.masks, ((0, 0), (70, 5), (33, 9))))
    else:
        np.testing.assert_allclose(getattr(placed, task)[..., :2], getattr(alone, task)[..., :2] + (33, 70), atol=1e-3)


def test_drawing_and_crops_use_the_shapes(task, detector, photo):
    bgr = read_rgb(photo)[..., ::-1]
    found = detector(bgr)
    boxes = Detections(found.xyxy, found.confidence, found.class_id, found.class_name)
    assert (found.draw(bgr) != boxes.draw(bgr)).any(2).sum() > 100
    crop, plain = found.crops(bgr)[0], boxes.crops(bgr)[0]
    if task == "masks":
        assert (crop.sum(2) == 0).sum() > (plain.sum(2) == 0).sum() + 1000
    elif task == "xywhr":
        assert crop.shape[1::-1] == pytest.approx(found.xywhr[0, 2:4], abs=1)


def test_json_and_csv_carry_them(task, detector, plans, photo, cli, tmp_path):
    found = detector(photo)
    assert cli("detect", plans[task], photo, "--json", tmp_path / "a.json", "--csv", tmp_path / "a.csv").code == 0
    first = json.loads((tmp_path / "a.json").read_text())["detections"][0]
    row = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    if task == "masks":
        runs = first["mask"]["counts"]
        mask = np.repeat(np.arange(len(runs)) % 2, runs).reshape(first["mask"]["size"][::-1]).T
        assert np.array_equal(mask, found.masks[0])
        assert int(row["mask_area"]) == mask.sum()
    else:
        np.testing.assert_allclose(first[task], getattr(found, task)[0], atol=1e-3)
        assert float(row["angle" if task == "xywhr" else "keypoint_16_confidence"]) == np.ravel(first[task])[-1]


@pytest.mark.parametrize("label_format", ["yolo", "coco"])
def test_a_model_scores_full_marks_on_its_own_labels(task, plans, photo, label_format, cli, tmp_path):
    assert cli("detect", plans[task], photo, "--labels", tmp_path / "set", "--label-format", label_format).code == 0
    assert evaluate(plans[task], tmp_path / "set", split="all")[SCORES[task]] > 0.95


def test_tiles_give_whole_shapes(task, detector, photo):
    with Image.open(photo) as image:
        canvas = Image.new("RGB", (2400, 1500), (114, 114, 114))
        canvas.paste(image, (400, 300))
        alone = detector(image, conf=0.5)
    tiled = detector(canvas, tile=True, conf=0.25)
    best = abs(tiled.xyxy - (alone.xyxy[0] + (400, 300) * 2)).sum(1).argmin()
    if task == "masks":
        wanted = np.zeros((1500, 2400), bool)
        wanted[300 : 300 + image.height, 400 : 400 + image.width] = alone.masks[0]
        assert (tiled.masks[best] & wanted).sum() / (tiled.masks[best] | wanted).sum() > 0.7
    else:
        np.testing.assert_allclose(
            getattr(tiled, task)[best].flat[:2], np.add(getattr(alone, task)[0].flat[:2], (400, 300)), atol=15
        )


def test_tracking_and_supervision_keep_them(task, detector, photo):
    pytest.importorskip("trackers")
    *_, result = detector.stream(iter([read_rgb(photo)[..., ::-1]] * 3), track=True, frame_rate=10)
    found = result.detections
    assert found.tracker_id[0] == 1
    assert np.array_equal(getattr(found, task), getattr(detector(photo), task))
    converted = found.to_supervision()
    carried = {
        "masks": converted.mask,
        "keypoints": converted.data.get("keypoints"),
        "xywhr": converted.data.get("xyxyxyxy"),
    }
    assert np.array_equal(carried[task], found.corners if task == "xywhr" else getattr(found, task))


@pytest.mark.parametrize(
    ("task", "key", "reference"), [("masks", "mask_ap", 0.309), ("keypoints", "keypoint_ap", 0.475)]
)
def test_coco_scores_reach_the_reference(task, key, reference, plans, data):
    assert evaluate(plans[task], data / "coco-val", rect=False)[key] > reference - 0.005


def test_rotated_boxes_are_found_in_dota(plans, data):
    assert evaluate(plans["xywhr"], data / "dota8", split="all")["ap50"] > 0.95


def test_300_masks_on_a_4k_frame_stay_small():
    windows = np.array([[10 * k, 5 * k, 10 * k + 300, 5 * k + 300] for k in range(300)])
    tracemalloc.start()
    masks = CroppedMasks.from_crops(windows, (np.ones((300, 300), bool) for _ in windows))
    found = Detections(
        windows.astype(np.float32), np.ones(300), np.zeros(300, int), frame_size=(3840, 2160), cropped_masks=masks
    )
    records = found[found.confidence > 0].to_records()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {record["mask_area"] for record in records} == {90_000}
    assert peak < 10e6
