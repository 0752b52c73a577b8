import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cases import TREE, TREE_NAMES
from support.models import assert_same_boxes, matched
from support.processes import without_modules

import yolort
from yolort import _C
from yolort.common import extras
from yolort.models.checkpoint import read_checkpoint
from yolort.verification.verify import verify

HERE = Path(__file__).parent
FRAME = (np.arange(48 * 80 * 3).reshape(48, 80, 3) ** 2 // 97 % 256).astype(np.uint8)


def assert_finds_its_boxes(plan):
    with yolort.Detector(plan, max_det=8) as detector:
        assert (detector.names, detector.spec.tree, detector.spec.resize) == (TREE_NAMES, TREE, "letterbox")
        wanted = tuple(map(np.array, json.loads((HERE / "boxes.json").read_text())))
        assert_same_boxes(detector(FRAME), wanted, least=8)


def test_a_format_1_plan():
    assert_finds_its_boxes(HERE / "format-1.plan")
    assert verify(HERE / "format-1.plan")["agreeing"] == 150


def test_a_format_2_plan():
    report = verify(HERE / "format-2.plan")
    assert (report["agreeing"], len(report["outputs"])) == (150, 4)
    assert report["executor"].startswith("yolort" if _C.instruction_sets() else "OpenVINO")


def test_a_format_3_plan():
    assert verify(HERE / "format-3.plan")["agreeing"] > 200


SERVE = """
import json, numpy, yolort
frame = numpy.frombuffer(sys.stdin.buffer.read(), "uint8").reshape(48, 80, 3)
with yolort.Detector(sys.argv[1], conf=0.05, max_det=16) as detector:
    found = detector(frame)
    columns = found.xyxy, found.confidence, found.class_id
    print(json.dumps([detector.engine.executor, *(column.tolist() for column in columns)]))
"""


@pytest.mark.parametrize(
    ("name", "executor"),
    [
        ("format-2-export", "yolort"),
        ("format-2-openvino", "OpenVINO"),
        ("format-2-int8", "OpenVINO"),
        ("format-3", "yolort"),
    ],
)
def test_an_exports_plan_gives_its_boxes_in_a_serving_install(name, executor):
    command = [sys.executable, "-c", without_modules(*extras.EXTRAS) + SERVE, HERE / f"{name}.plan"]
    done = subprocess.run(command, input=FRAME.tobytes(), capture_output=True, cwd=HERE.parents[1])
    assert done.returncode == 0, done.stderr
    used, *found = json.loads(done.stdout)
    wanted = json.loads((HERE / "export-boxes.json").read_text())[name]
    tolerances = (2, 0.03) if "int8" in name else (0.05, 1e-4)  # processors round int8 differently
    assert matched(tuple(map(np.array, found)), tuple(map(np.array, wanted)), *tolerances).tolist() == [True] * 8
    assert used.startswith(executor if _C.instruction_sets() else "OpenVINO")


def test_a_format_1_checkpoint(tmp_path):
    _, tensors, extra = read_checkpoint(HERE / "format-1.safetensors")
    assert (tensors["moment"].tolist(), extra) == ([1, 2], {"step": 7})
    yolort.build(tmp_path / "e.plan", HERE / "format-1.safetensors", backend="cpu", precision="fp32")
    assert_finds_its_boxes(tmp_path / "e.plan")


def test_a_format_2_checkpoint(tmp_path):
    yolort.build(tmp_path / "e.plan", HERE / "format-2.safetensors", backend="cpu", precision="fp32")
    wanted = json.loads((HERE / "export-boxes.json").read_text())["format-2.safetensors"]
    with yolort.Detector(tmp_path / "e.plan", conf=0.05, max_det=8) as detector:
        assert_same_boxes(detector(FRAME), tuple(map(np.array, wanted)), least=8)
