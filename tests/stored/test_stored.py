import json
from pathlib import Path

import numpy as np
from support.cases import TREE, TREE_NAMES
from support.models import assert_same_boxes

import yolort
from yolort import _C
from yolort.compiler.verify import verify
from yolort.models.checkpoint import read_checkpoint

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


def test_a_format_1_checkpoint(tmp_path):
    _, tensors, extra = read_checkpoint(HERE / "format-1.safetensors")
    assert (tensors["moment"].tolist(), extra) == ([1, 2], {"step": 7})
    yolort.build(tmp_path / "e.plan", HERE / "format-1.safetensors", backend="cpu", precision="fp32")
    assert_finds_its_boxes(tmp_path / "e.plan")
