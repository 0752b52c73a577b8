"""Which of the CPU's two executors runs a plan, and that each gives the model's boxes."""

import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support.models import arrays, assert_same_boxes
from support.small_networks import every_operation, relative_error

import yolort
from benchmarks.seeded import seeded_model
from yolort import _C, Detector, YolortError
from yolort.backends import cpu
from yolort.backends.cpu import is_unmeasured
from yolort.backends.cpu import median_latencies as really_timed
from yolort.backends.openvino import conversion, network
from yolort.core.frame import as_frame
from yolort.core.plan import read_plan
from yolort.core.settings import Settings
from yolort.images import builtin_images
from yolort.verification.verify import verify

pytestmark = pytest.mark.skipif(not _C.instruction_sets(), reason="this processor has no AVX2")
PICTURE = builtin_images()[0]


@pytest.fixture
def unmeasured(monkeypatch):
    monkeypatch.setattr(cpu, "is_unmeasured", lambda: True)


def with_first_layers(tiny_files, folder, layers):
    text = tiny_files[0].read_text().replace("[convolutional]", layers.replace(" ", "\n") + "\n[convolutional]", 1)
    (cfg := folder / "changed.cfg").write_text(text)
    return seeded_model(cfg, classes=3)


@pytest.mark.parametrize(
    ("best", "cores", "timed"), [("amx_bf16", 2, True), ("amd_bf16", 8, False), ("avx2", 2, False), ("avx2", 9, True)]
)
def test_where_a_build_times_openvino(best, cores, timed, monkeypatch):
    monkeypatch.setattr(_C, "instruction_sets", lambda: ["avx2", best])
    monkeypatch.setattr(cpu, "usable_cores", lambda: cores)
    assert is_unmeasured() == timed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "kept"), [([1, 2], "yolort's kernels"), ([1.05, 1], "yolort's"), ([2, 1], "OpenVINO")]
)
def test_the_faster_is_kept_verified_and_named(times, kept, unmeasured, tiny_files, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(cpu, "median_latencies", lambda engines, spec: times)
    record = yolort.build(plan := tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32")
    assert record["verification"]["executor"].startswith(kept)
    assert record["verification"]["precision"] == read_plan(plan).info.precision
    for command in ["info"], ["bench", "--seconds", 0.01]:
        printed = cli(*command, plan, "--json", report := tmp_path / f"{command[0]}.json").out
        assert kept in printed
        assert json.loads(report.read_text())["executor"].startswith(kept)


def test_both_are_timed_only_on_an_unmeasured_processor(tiny_files, tmp_path, monkeypatch):
    timed = {}

    def watched(engines, spec):
        timed.update(zip((engine.executor[:6] for engine in engines), really_timed(engines, spec), strict=True))
        return timed.values()

    monkeypatch.setattr(cpu, "median_latencies", watched)
    yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32")
    assert not timed
    monkeypatch.setattr(cpu, "is_unmeasured", lambda: True)
    yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32")
    assert list(timed) == ["yolort", "OpenVI"]
    assert min(timed.values()) > 0


def test_openvino_that_is_only_timed_cannot_fail_a_build(unmeasured, tiny_files, tmp_path, monkeypatch):
    def fails(plan, threads):
        raise RuntimeError("no primitive")

    monkeypatch.setattr(network, "open_network", fails)
    record = yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32")
    assert record["verification"]["executor"].startswith("yolort")


def test_a_graph_that_the_kernels_lack_goes_to_openvino_and_the_cause_is_named(tiny_files, tmp_path, caplog):
    caplog.set_level("INFO", "yolort")
    model = with_first_layers(tiny_files, tmp_path, "[conv] filters=8 size=3 pad=1 stride_x=2 stride_y=1")
    assert yolort.build(tmp_path / "e.plan", model, backend="cpu")["verification"]["executor"] == "OpenVINO"
    assert "Conv with unequal strides" in caplog.text
    with pytest.raises(YolortError, match="int16"):
        yolort.build(tmp_path / "e.plan", model, backend="cpu", precision="int16")


def test_openvino_runs_each_operation_of_a_network():
    net = every_operation(12, 16)
    core = network.import_openvino().Core()
    model = conversion.to_openvino(net.network, net.size)
    found = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(net.image[None]).values()
    for head, wanted in zip(found, net.wanted, strict=True):
        assert relative_error(head[0].transpose(1, 2, 0), wanted) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("instructions", _C.instruction_sets())
def test_each_instruction_set_builds_a_trained_model_in_16_bits(instructions, data, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLORT_MAX_ISA", instructions.upper())
    record = yolort.build(tmp_path / "e.plan", data / "models/yolo-fastest/yolo-fastest-1.1.cfg", backend="cpu")
    assert record["verification"]["precision"] == ("bf16" if "bf16" in instructions else "int16")
    monkeypatch.setenv("YOLORT_MAX_ISA", "avx2")
    assert verify(tmp_path / "e.plan")["precision"] == "int16"
    monkeypatch.delenv("YOLORT_MAX_ISA")  # a better processor never makes a plan less exact than it was verified
    assert Detector(tmp_path / "e.plan").engine.precision == record["verification"]["precision"]


def test_int16_does_not_become_bf16_on_a_processor_that_has_it(tiny_plan, monkeypatch):
    plan = read_plan(tiny_plan)
    plan = replace(plan, info=replace(plan.info, precision="int16"))
    best = arrays(Detector(plan, conf=0.05)(PICTURE))
    monkeypatch.setenv("YOLORT_MAX_ISA", "avx512_vnni")
    without_bf16 = arrays(Detector(plan, conf=0.05)(PICTURE))
    assert len(best[0]) > 0
    assert all(np.array_equal(*pair) for pair in zip(best, without_bf16, strict=True))


def test_on_another_processor_openvino_runs_the_same_plan(tiny_plan, monkeypatch):
    wanted = arrays(Detector(tiny_plan, conf=0.05)(PICTURE))
    monkeypatch.setattr(_C, "instruction_sets", list)
    with Detector(tiny_plan, conf=0.05) as detector:
        assert detector.engine.executor == "OpenVINO"
        assert_same_boxes(detector(PICTURE), wanted)


@pytest.mark.parametrize("change", [{"inputs": (99,)}, {"weights": 5}, {"window": None}, {"groups": 2}], ids=str)
def test_a_network_that_is_not_sound_is_an_error_that_names_the_plan(change, tiny_plan):
    plan = read_plan(tiny_plan)
    operations = dict(plan.network.operations)
    first = next(iter(operations))
    operations[first] = replace(operations[first], **change)
    with pytest.raises(YolortError, match=r"engine\.plan: its network .* Rebuild it"):
        Detector(replace(plan, network=replace(plan.network, operations=operations)))


def test_a_limit_that_is_not_known(tiny_plan, monkeypatch):
    monkeypatch.setenv("YOLORT_MAX_ISA", "sse")
    with pytest.raises(YolortError, match="YOLORT_MAX_ISA is 'sse'"):
        Detector(tiny_plan)


def test_an_open_plan_lets_go_of_the_weights_that_it_has_packed(tiny_plan):
    plan = read_plan(tiny_plan)
    weights = [weakref.ref(one.weights) for one in plan.network.operations.values() if hasattr(one, "weights")]
    engine = cpu.CpuBackend().open(plan, None, 1)
    del plan
    gc.collect()
    assert weights
    assert all(reference() is None for reference in weights)
    assert engine.detect([as_frame(PICTURE)], Settings(0.01))[0]
