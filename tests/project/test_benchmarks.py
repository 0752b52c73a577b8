"""That the benchmarks run and check their contenders. No test here looks at a time."""

import json

import numpy as np
import pytest
import torch
from support.models import assert_same_boxes
from support.native import Emulated

import yolort
from benchmarks import __main__ as command
from benchmarks import gpu_check, networks, torch_peers, traffic, workloads
from benchmarks.compare import box_fault, compare
from benchmarks.kernels import DevicePostprocess
from benchmarks.peers import NotAvailableError
from benchmarks.seeded import seeded_model
from yolort import ops
from yolort.core.devices import why_no_gpu

pytestmark = pytest.mark.slow
BOXES = np.array([[0, 0, 10, 10], [20, 0, 30, 10.0]]), np.array([0.9, 0.8]), np.array([0, 1])


def test_a_contender_that_is_wrong_absent_or_broken_is_not_timed():
    def absent():
        raise NotAvailableError("it is not installed")

    makers = {
        "right": lambda: lambda: BOXES,
        "moved": lambda: lambda: (BOXES[0] + 5, *BOXES[1:]),
        "renamed": lambda: lambda: (*BOXES[:2], BOXES[2] + 1),
        "empty": lambda: lambda: tuple(part[:0] for part in BOXES),
        "absent": absent,
        "broken": lambda: lambda: 1 / 0,
    }
    rows = compare("case", makers, lambda found: box_fault(found, BOXES, 0.25), 0.001).rows
    outcomes = [next(key for key in ("p50", "failed", "not_run") if key in row) for row in rows]
    assert outcomes == ["p50", "failed", "failed", "failed", "not_run", "failed"]


def test_a_run_writes_its_report(tmp_path, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setitem(workloads.SEEDED, "yolov3-tiny-416", ("yolov3-tiny", 96))
    arguments = "frames startup --models yolov3-tiny-416 --device cpu --seconds 0.01 --out".split()
    assert command.main([*arguments, str(tmp_path)]) == 0
    frames, startup, *_ = (cases[0] for cases in json.loads((tmp_path / "cpu.json").read_text())["sections"].values())
    assert {"yolort, fp32", "OpenVINO + torchvision, fp32"} <= {
        row["contender"] for row in frames["rows"] if "p99" in row
    }
    assert "peak host memory" in startup["facts"]
    assert "| yolort, fp32 |" in (tmp_path / "cpu.md").read_text()
    assert (tmp_path / "cpu.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_without_a_gpu_its_rows_are_not_run(tmp_path):
    assert command.main(["int8", "--models", "yolov2-416", "--out", str(tmp_path)]) == 0
    assert f"| TensorRT EfficientNMS, fp16 | not run: {why_no_gpu().reason}" in (tmp_path / "cpu.md").read_text()
    with pytest.raises(SystemExit, match="2"):
        command.main(["--device", "cuda", "--out", str(tmp_path)])


@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny"])
def test_the_torch_pipeline_gives_the_references_boxes(name):
    frame = np.ascontiguousarray(workloads.frame()[::4, ::4])
    model = seeded_model(name, 5, "128x96", picture=frame).with_input(resize="stretch")
    detect = torch_peers.torch_pipeline(model, torch.from_numpy(np.stack([frame[::-1], frame])), torch.float32, False)
    assert_same_boxes(detect(0.25), torch_peers.torch_reference(model, frame, 0.25), least=5)


def test_the_timed_launches_give_the_references_boxes(tiny_files):
    model, frame = yolort.load_model(tiny_files[0], resize="stretch"), workloads.frame()
    images, geometry = ops.preprocess([frame], 64)
    timed = DevicePostprocess(
        Emulated(), [head.detach() for head in model(images)], geometry, model.spec, ops.Settings()
    )
    assert_same_boxes(timed(), torch_peers.torch_reference(model, frame, 0.25), least=5)


def test_the_gpu_check_goes_on_after_a_failure(tmp_path):
    steps = [
        gpu_check.Check("a", "exit 3", 60),
        gpu_check.Check("b", "sleep 60", 1),
        gpu_check.Check("c", "echo hi", 60),
    ]
    assert not gpu_check.check([[step] for step in steps], tmp_path)
    rows = [line.split(" | ") for line in (tmp_path / "gpu-check.md").read_text().splitlines()[4:]]
    assert [row[1] for row in rows] == ["FAILED with status 3", "FAILED: stopped after 1 s", "passed"]
    assert sum(max(step.seconds for step in stage) for stage in gpu_check.stages(tmp_path)) < 10 * 60


def test_the_network_alone_and_by_layer(tmp_path, monkeypatch):
    monkeypatch.setitem(workloads.SEEDED, "yolov3-tiny-416", ("yolov3-tiny", 96))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    arguments = "network layers --models yolov3-tiny-416 --device cpu --seconds 0.01 --out".split()
    assert command.main([*arguments, str(tmp_path)]) == 0
    text = (tmp_path / "cpu.md").read_text()
    assert all(row in text for row in ("| yolort, fp32 |", "| OpenVINO, fp32 |", "| all | 20 |"))
    assert "Made by `ONEDNN_MAX_CPU_ISA=DEFAULT python -m benchmarks network layers" in text


@pytest.mark.parametrize(
    ("limit", "precision"), [("", "bf16"), ("AVX512_CORE_BF16", "bf16"), ("AVX512_CORE", "fp32"), ("avx2", "fp32")]
)
def test_openvino_is_timed_in_a_precision_that_its_limit_has(limit, precision, monkeypatch):
    monkeypatch.setattr(networks, "native_precisions", lambda: {"fp32", "bf16"})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert networks.fastest_openvino_float() == precision


@pytest.mark.parametrize(("name", "most"), [("yolov8n-640", 71), ("yolo26n-640", 112)])
def test_launches_of_one_frame_on_the_cuda_backend(name, most, data):
    launches = traffic.traffic_of(workloads.imported(name, data)).launches
    assert 60 < launches["own convolution"] < launches.total() <= most


@pytest.mark.slow
def test_yolov3_needs_no_launch_for_bias_activation_residual_or_concatenation():
    launches = traffic.traffic_of(workloads.imported("yolov3-416", None)).launches
    assert (launches["own convolution"], launches["convolution"], launches["epilogue"]) == (38, 37, 37)
    assert launches.total() == 117


def test_an_export_is_timed_at_the_frames_shape(data, tmp_path):
    pytest.importorskip("cv2")
    arguments = "exports --models yolo26n-640 --device cpu --seconds 0.01 --out".split()
    assert command.main([*arguments, str(tmp_path)]) == 0
    text = (tmp_path / "cpu.md").read_text()
    assert all(
        row in text
        for row in ("| yolort, fp32, the whole call |", ", the network alone |", "| OpenVINO + torchvision, ")
    )
