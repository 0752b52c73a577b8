import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.layers import every_layer
from support.modules import own_model

import yolort
from benchmarks.seeded import seeded_model
from yolort import _C, Detector, YolortError
from yolort.backends import host_engine as cpu
from yolort.common.errors import VerificationError
from yolort.core.devices import why_no_gpu
from yolort.core.plan import Plan, read_plan
from yolort.core.spec import Spec
from yolort.images import builtin_images
from yolort.models import importing


@pytest.fixture
def plan(tiny_plan, tmp_path):
    shutil.copy(f"{tiny_plan}.json", tmp_path)
    return shutil.copy(tiny_plan, tmp_path / tiny_plan.name)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_commands(cli, tiny_files, tmp_path):
    plan = tmp_path / "мой каталог" / "my engine.plan"
    options = ["--size", "96x32", "--resize", "letterbox", "--backend", "cpu", "--precision", "FP32"]
    photos = shutil.copytree(builtin_images()[0].parent, tmp_path / "photos")
    built = cli("build", plan, "--weights", tiny_files[1], *options, "--verify-on", photos)
    assert built.code == 0
    assert "Input: 96x32 for every frame, letterbox" in built.err
    assert "Verified: on 6 images at 96x32, the fp32 engine gives the same boxes as the model" in built.err
    info = json.loads(cli("info", plan, "--json", "-").out)
    assert (info["spec"]["size"], info["spec"]["names"], info["cannot_run_here"]) == (
        [96, 32],
        ["ant", "bee", "cat"],
        None,
    )
    assert f"yolort build '{plan}' --weights" in cli("info", plan).out
    assert "where rounding alone gives" in cli("info", plan).out
    agreement = json.loads(cli("verify", plan, "--json", "-").out)
    assert agreement["agreeing"] == agreement["boxes"] == 150
    timed = json.loads(cli("bench", plan, "--seconds", "0.05", "--json", "-").out)
    assert list(timed["stages_ms"]) == ["preprocess", "network", "postprocess"]
    assert list(timed["frames_per_second"]) == ["1", "2", "4"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "yolov9"], "neither a file nor a built-in model"),
        (["--model", "yolov3-voc"], "Pass --weights"),
        (["--size", "big"], "the size 'big' is not understood"),
        (["--size", "100000"], "over the limit"),
        (["--batch", "0"], "batch is 0"),
        (["--backend", "tpu"], "the backend 'tpu' is not known"),
        (["--precision", "int8"], "--calibration"),
        (["--resize", "crop"], "the resize mode is 'crop'"),
        (["--verify-on", "nowhere"], "nowhere: cannot read it"),
    ],
)
def test_a_mistake_gives_a_line_and_no_plan(cli, tiny_files, tmp_path, arguments, message):
    outcome = cli("build", tmp_path / "e.plan", "--model", tiny_files[0], "--device", "cpu", *arguments)
    assert outcome.code == 1
    assert message in outcome.err.splitlines()[-1]
    assert contents(tmp_path) == {}


def test_a_build_never_replaces_what_is_not_a_plan(cli, tiny_files, tmp_path):
    weights = shutil.copy(tiny_files[1], tmp_path / "my.weights")
    assert "exists and is not a plan" in cli("build", weights, "--model", tiny_files[0]).err
    assert weights.read_bytes() == tiny_files[1].read_bytes()


@pytest.mark.parametrize("channels", [3, 1])
def test_every_layer_builds(tmp_path, channels):
    model = seeded_model(every_layer(tmp_path, channels), classes=2)
    outputs = yolort.build(tmp_path / "e.plan", model, backend="cpu", precision="fp32")["verification"]["outputs"]
    assert max(part["error"] for part in outputs.values()) < 1e-4


def test_a_users_own_module_builds_and_is_left_alone(tmp_path):
    model = own_model().train()
    record = yolort.build(tmp_path / "e.plan", model, backend="cpu", precision="fp32", size="128x96")
    assert record["verification"]["agreeing"] == 150
    assert all(module.training for module in model.modules())
    assert b"modules.py" not in (tmp_path / "e.plan").read_bytes()
    assert set(Detector(tmp_path / "e.plan", conf=0.1)(builtin_images()[0]).class_name) == {"ant", "bee"}


def test_a_module_that_does_not_fit_its_spec(tmp_path):
    model = own_model()
    model.spec = yolort.Spec(model.spec.size, model.spec.heads, ["ant"])
    with pytest.raises(YolortError, match=r"with \[6, 12\] channels"):
        yolort.build(tmp_path / "e.plan", model, backend="cpu")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_16_bit_plan_runs_on_any_processor(tiny_files, tmp_path, precision):
    record = yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", precision=precision)
    without = "int16" if precision == "bf16" and _C.instruction_sets() else "fp32"
    assert record["verification"]["precision"] in (precision, without)


def plant_in_preprocess(patch):
    real = cpu._Lane.detect
    patch.setattr(cpu._Lane, "detect", lambda lane, frame, *rest: real(lane, yolort.Frame("bgr", frame.arrays), *rest))


def plant_in_network(patch):
    real = importing.to_onnx

    def with_another_slope(model):
        graph = real(model)
        next(node for node in graph.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.01
        return graph

    patch.setattr(importing, "to_onnx", with_another_slope)


def plant_in_decode(patch):
    real = Spec.head_fields
    patch.setattr(
        Spec, "head_fields", lambda spec: real(spec)._replace(anchors=[side * 1.02 for side in real(spec).anchors])
    )


def plant_in_nms(patch):
    real = cpu._Lane.detect

    def agnostic(lane, frame, variants):
        return real(lane, frame, [cpu.Settings(one.conf, max_det=one.max_det, agnostic=True) for one in variants])

    patch.setattr(cpu._Lane, "detect", agnostic)


@pytest.mark.parametrize("stage", ["preprocess", "network", "decode", "nms"])
def test_a_planted_fault_is_named_and_nothing_is_written(stage, plan, tiny_files, monkeypatch):
    before = contents(plan.parent)
    globals()[f"plant_in_{stage}"](monkeypatch)
    with pytest.raises(VerificationError, match=f"not written: .* first at {stage}") as caught:
        yolort.build(plan, tiny_files[0], backend="cpu", precision="fp32")
    assert caught.value.stage == stage
    assert contents(plan.parent) == before


def test_a_model_with_no_boxes_proves_nothing(tiny_files, tmp_path):
    model = yolort.load_model(tiny_files[0])
    for convolution in model.network.head_convolutions():
        convolution.bias.data[:] = -1000
    with pytest.raises(VerificationError, match="no box with any score"):
        yolort.build(tmp_path / "e.plan", model, backend="cpu")


def test_verify_notices_a_machine_that_computes_otherwise(cli, plan, monkeypatch):
    plant_in_decode(monkeypatch)
    assert "first at decode" in cli("verify", plan).err


def test_verify_needs_the_plans_own_record(cli, plan, tiny_files):
    record = plan.with_name("engine.plan.json")
    old = record.read_text()
    yolort.build(plan, tiny_files[0], backend="cpu", size=32)
    record.write_text(old)
    assert "is the record of another plan" in cli("verify", plan).err
    record.unlink()
    assert "is missing" in cli("verify", plan).err
    assert Detector(plan).spec.size == (32, 32)


@pytest.mark.parametrize(
    "how", ["os.fsync = lambda _: os.kill(os.getpid(), 9)", "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"]
)
def test_a_kill_or_a_full_disk_leaves_the_earlier_plan(plan, how):
    before = contents(plan.parent)
    code = f"""import dataclasses, os, resource, sys
from yolort.core.plan import read_plan
plan = read_plan(sys.argv[1])
{how}
dataclasses.replace(plan, info=dataclasses.replace(plan.info, batch=2)).write({{}})"""
    done = subprocess.run([sys.executable, "-c", code, plan], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL or "cannot write it (File too large)" in done.stderr
    assert {name: content for name, content in contents(plan.parent).items() if name[0] != "."} == before


def test_any_flipped_byte_is_noticed(plan):
    content = plan.read_bytes()
    for at in [*range(40), *np.linspace(40, len(content) - 1, 200).astype(int)]:
        plan.write_bytes(content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :])
        with pytest.raises(YolortError, match=r"engine\.plan: .*damaged"):
            Detector(plan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-100], "damaged or truncated"),
        (lambda content: b"", "not a yolort plan"),
        (lambda content: b"<html>" + content, "not a yolort plan"),
        (lambda content: b"ftrt" + bytes(500), "a TensorRT engine that yolort did not build"),
    ],
)
def test_a_foreign_plan(plan, change, message):
    plan.write_bytes(change(plan.read_bytes()))
    with pytest.raises(YolortError, match=message):
        Detector(plan)


def test_a_plan_from_a_newer_yolort(plan, monkeypatch):
    with monkeypatch.context() as patch:
        loaded = read_plan(plan)
        patch.setattr("yolort.core.plan.FORMAT", 4)
        loaded.write({})
    with pytest.raises(YolortError, match="format 4, from a newer yolort"):
        Detector(plan)


def test_a_plan_cannot_name_another_file(plan, tiny_files):
    loaded = read_plan(plan)
    model = importing.to_onnx(yolort.load_model(tiny_files[0]))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "engine.plan.json")
    Plan(plan, loaded.info, model.SerializeToString()).write({})
    with pytest.raises(YolortError, match="refers to other files"):
        Detector(plan)


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_a_gpu_plan_without_a_gpu(cli, tiny_files, tmp_path):
    built = cli("build", tmp_path / "e.plan", "--model", tiny_files[0], "--backend", "cuda")
    assert (built.code, "NOT VERIFIED" in built.err) == (0, True)
    with pytest.raises(YolortError, match=f"built for the cuda backend, but .* yolort build {tmp_path}/e.plan --model"):
        Detector(tmp_path / "e.plan")
    assert "since there is no" in cli("build", os.fspath(tmp_path / "e.plan"), "--model", tiny_files[0]).err
