"""Importing masks, keypoints and rotated boxes, and verifying them on each backend."""

import math
from dataclasses import astuple, replace

import numpy as np
import pytest
from models import onnx_files as files
from models.onnx_files import HEIGHT, WIDTH, saved

import yolort
from benchmarks.torch_peers import import_onnxruntime
from yolort import YolortError
from yolort.core.installation import is_installed
from yolort.core.plan import read_plan
from yolort.core.postprocess import Boxes
from yolort.export.triton import triton_config
from yolort.images import builtin_images, read_rgb
from yolort.models.onnx.importer import import_onnx

FILES = {
    "v8's keypoints": (files.pose, ("keypoints", 15, True, 2, 0)),
    "26's keypoints": (lambda: files.pose(scale=1.0, offset=0.5), ("keypoints", 15, True, 1, 0.5)),
    "six points with no confidence": (lambda: files.pose(6, False), ("keypoints", 12, False, 2, 0)),
    "v8's angle": (files.rotated, ("angle", 1, True, math.pi, -math.pi / 4)),
    "26's angle": (lambda: files.rotated(False), ("angle", 1, False, 1, 0)),
    "v8's masks": (files.segment, ("mask", 8, False, 1, 0)),
    "v5's masks": (lambda: files.v5(masks=8), ("mask", 8, False, 1, 0)),
}
TASKS = ["v8's keypoints", "v8's angle", "v8's masks"]
RGB = read_rgb(builtin_images()[0])[100 : 100 + HEIGHT, 150 : 150 + WIDTH]


@pytest.mark.parametrize("name", FILES)
def test_the_encoding_is_measured(name, tmp_path):
    make, wanted = FILES[name]
    assert astuple(import_onnx(saved(make(), tmp_path)).spec.extra) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in FILES if "masks" not in name])
def test_each_detection_is_a_column_of_the_files_own_output(name, tmp_path):
    model = FILES[name][0]()
    yolort.build(tmp_path / "e.plan", saved(model, tmp_path), backend="cpu", precision="fp32")
    with yolort.Detector(tmp_path / "e.plan") as detector:
        found = detector(RGB, color="rgb", conf=0.1)
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    table = session.run(None, {"images": (RGB.transpose(2, 0, 1)[None] / 255).astype(np.float32)})[0][0].T
    if found.xywhr is None:
        points = table[:, 5:].reshape(len(table), found.keypoints.shape[1], -1)
        points[..., :2] = points[..., :2].clip(0, (WIDTH, HEIGHT))
        ours, theirs = found.keypoints[..., : points.shape[2]].reshape(len(found), -1), points.reshape(len(table), -1)
    else:
        ours, theirs = found.xywhr, table[:, [0, 1, 2, 3, -1]]
    assert len(found) > 3
    assert abs(ours[:, None] - theirs).max(2).min(1).max() < 0.01


def test_a_rotation_that_is_not_ours_is_refused(tmp_path):
    with pytest.raises(YolortError, match="rotated"):
        import_onnx(saved(files.rotated(turn=-1.0), tmp_path))


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("backend", ["cpu", "openvino", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_each_backend_verifies_and_gives_the_same_shapes(name, backend, tmp_path):
    path = saved(FILES[name][0](), tmp_path)
    results = []
    for one in "cpu", backend:
        yolort.build(tmp_path / "e.plan", path, backend=one, precision="fp32", batch=2)
        with yolort.Detector(tmp_path / "e.plan", conf=0.1, max_det=5, rect=False) as detector:
            results.append(detector([RGB[:50], np.repeat(RGB, 2, 0), RGB]))
    for wanted, found in zip(*results, strict=True):
        assert len(found) == 5
        for field in "keypoints", "xywhr":
            if getattr(wanted, field) is not None:
                np.testing.assert_allclose(getattr(found, field), getattr(wanted, field), atol=0.02)
        if wanted.masks is not None:
            assert (found.masks != wanted.masks).sum() <= 0.01 * wanted.masks.sum()


@pytest.mark.gpu
@pytest.mark.parametrize("name", TASKS)
def test_results_that_stay_on_the_device(name, tmp_path):
    yolort.build(tmp_path / "e.plan", saved(FILES[name][0](), tmp_path), backend="cuda", precision="fp32")
    with yolort.Detector(tmp_path / "e.plan", conf=0.1, max_det=5) as detector:
        wanted = detector(RGB)
        boxes = detector.on_device([RGB])
        if wanted.masks is not None:
            assert np.array_equal(yolort.ops.masks(boxes).cpu().numpy(), wanted.masks)
        else:
            shapes = wanted.keypoints if wanted.xywhr is None else wanted.xywhr
            assert np.array_equal(boxes.gathered[0, :5].cpu().numpy(), shapes.reshape(5, -1))


@pytest.mark.parametrize("name", TASKS)
def test_a_planted_fault_is_refused(name, tmp_path, monkeypatch):
    host_detections = Boxes.host_detections

    def faulty(boxes, *arguments):
        boxes.gathered[..., -1 if "angle" in name else 0] += 0.3 if "angle" in name else 3
        return host_detections(boxes, *arguments)

    monkeypatch.setattr(Boxes, "host_detections", faulty)
    with pytest.raises(YolortError, match=r"mask|keypoint|rotated"):
        yolort.build(tmp_path / "e.plan", saved(FILES[name][0](), tmp_path), backend="cpu", precision="fp32")
    assert not (tmp_path / "e.plan").exists()


@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="tensorrt_rtx is not installed")
@pytest.mark.parametrize(("name", "output"), list(zip(TASKS, ["keypoints", "xywhr", "masks"], strict=True)))
def test_tensorrt_for_rtx_builds_and_triton_lists_the_output(name, output, tmp_path):
    yolort.build(tmp_path / "e.plan", saved(FILES[name][0](), tmp_path), backend="tensorrt-rtx")
    assert f'name: "{output}"' in triton_config(replace(read_plan(tmp_path / "e.plan").info, plugins=True))


@pytest.mark.parametrize(("name", "title"), list(zip(TASKS, ["keypoints", "rotated boxes", "masks"], strict=True)))
def test_training_is_refused_by_name(name, title, tmp_path):
    with pytest.raises(YolortError, match=f"it gives {title}, and yolort trains only boxes"):
        yolort.load_model(saved(FILES[name][0](), tmp_path))
