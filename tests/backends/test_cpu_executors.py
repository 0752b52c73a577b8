"""Which of the CPU's two executors runs a plan, and that each gives the model's boxes."""

import json
from dataclasses import replace

import pytest
from support.models import arrays, assert_same_boxes

import yolort
from benchmarks.seeded import seeded_model
from yolort import _C, Detector, YolortError
from yolort.backends import cpu
from yolort.backends.cpu import milliseconds as really_timed
from yolort.compiler.verify import verify
from yolort.core.plan import read_plan
from yolort.images import builtin_images

pytestmark = pytest.mark.skipif(not _C.instruction_sets(), reason="this processor has no AVX2")
PICTURE = builtin_images()[0]


@pytest.mark.parametrize(
    ("times", "kept"), [([1, 2], "yolort's kernels"), ([1.05, 1], "yolort's"), ([2, 1], "OpenVINO")]
)
def test_the_faster_is_kept_verified_and_named(times, kept, tiny_files, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(cpu, "milliseconds", lambda networks: times)
    record = yolort.build(plan := tmp_path / "e.plan", tiny_files[0], backend="cpu")
    assert record["verification"]["executor"].startswith(kept)
    assert record["verification"]["precision"] == read_plan(plan).info.precision
    for command in ["info"], ["bench", "--seconds", 0.01]:
        printed = cli(*command, plan, "--json", report := tmp_path / f"{command[0]}.json").out
        assert kept in printed
        assert json.loads(report.read_text())["executor"].startswith(kept)


def test_both_are_timed(tiny_files, tmp_path, monkeypatch):
    timed = {}

    def watched(networks):
        timed.update(zip((network.executor[:6] for network in networks), really_timed(networks), strict=True))
        return timed.values()

    monkeypatch.setattr(cpu, "milliseconds", watched)
    yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu")
    assert list(timed) == ["yolort", "OpenVI"]
    assert min(timed.values()) > 0


def test_a_graph_that_the_kernels_lack_goes_to_openvino(tiny_files, tmp_path):
    text = (
        tiny_files[0]
        .read_text()
        .replace(
            "[convolutional]",
            "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n[convolutional]\nfilters=8\nsize=1\ngroups=2\nactivation=linear\n[convolutional]",
            1,
        )
    )
    (cfg := tmp_path / "grouped.cfg").write_text(text)
    record = yolort.build(tmp_path / "e.plan", seeded_model(cfg, classes=3), backend="cpu")
    assert record["verification"]["executor"] == "OpenVINO"


@pytest.mark.parametrize("instructions", _C.instruction_sets())
def test_each_instruction_set_builds_a_trained_model_in_16_bits(instructions, data, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLORT_MAX_ISA", instructions.upper())
    record = yolort.build(tmp_path / "e.plan", data / "models/yolo-fastest/yolo-fastest-1.1.cfg", backend="cpu")
    assert record["verification"]["precision"] == ("bf16" if instructions == "avx512_bf16" else "int16")
    monkeypatch.setenv("YOLORT_MAX_ISA", "avx2")
    assert verify(tmp_path / "e.plan")["precision"] == "int16"
    monkeypatch.delenv("YOLORT_MAX_ISA")  # a better processor never makes a plan less exact than it was verified
    assert Detector(tmp_path / "e.plan").engine.precision == record["verification"]["precision"]


def test_on_another_processor_openvino_runs_the_same_plan(tiny_plan, monkeypatch):
    wanted = arrays(Detector(tiny_plan, conf=0.05)(PICTURE))
    monkeypatch.setattr(_C, "instruction_sets", list)
    with Detector(tiny_plan, conf=0.05) as detector:
        assert detector.engine.executor == "OpenVINO"
        assert_same_boxes(detector(PICTURE), wanted)


@pytest.mark.parametrize(
    "change",
    [{"input": None}, {"filter": 5}, {"kind": "other"}, {"kind": "gather"}, {"filter": {"weights": [0, 2**40]}}],
    ids=str,
)
def test_a_program_that_is_not_sound_is_an_error_that_names_the_plan(change, tiny_plan):
    plan = read_plan(tiny_plan)
    first, *rest = plan.program["operations"]
    with pytest.raises(YolortError, match=r"engine\.plan: its program .* Rebuild it"):
        Detector(replace(plan, program=plan.program | {"operations": [first | change, *rest]}))


def test_a_limit_that_is_not_known(tiny_plan, monkeypatch):
    monkeypatch.setenv("YOLORT_MAX_ISA", "sse")
    with pytest.raises(YolortError, match="YOLORT_MAX_ISA is 'sse'"):
        Detector(tiny_plan)
