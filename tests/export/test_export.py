import errno
import importlib.metadata
import importlib.util
import json
import os
import resource
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from support.layers import every_layer
from support.models import arrays, assert_same_boxes, clear_threshold
from support.modules import own_model

import yolort
from benchmarks.peers import LIBDARKNET, Libdarknet
from benchmarks.seeded import seeded_model
from benchmarks.tensorrt_peers import with_nms
from benchmarks.torch_peers import import_onnxruntime
from yolort import Head, ops
from yolort.backends.tensorrt import plugin_library
from yolort.core.frame import as_frame
from yolort.core.installation import is_installed
from yolort.core.plan import Plan, PlanInfo, read_plan, record_path
from yolort.export.darknet_files import export_darknet
from yolort.export.onnx_file import export_onnx
from yolort.images import builtin_images

needs_onnxruntime = pytest.mark.skipif(not is_installed("onnxruntime"), reason="onnxruntime is not installed")


def run_onnx(source, images):
    session = import_onnxruntime().InferenceSession(source, providers=["CPUExecutionProvider"])
    return session.run(None, {"images": images.numpy()})


def our_boxes(model, images, settings):
    """Each image's, in input pixels, clipped at zero."""
    with torch.no_grad():
        *columns, counts = ops.nms(ops.decode(model(images), model.spec, settings))
    return [tuple(column[image, :count].numpy() for column in columns) for image, count in enumerate(counts)]


@pytest.fixture(params=["yolo", "new_coords", "region", pytest.param("module", marks=pytest.mark.slow)])
def model(request, tiny_files, tmp_path):
    if request.param in ("region", "module"):
        return own_model().eval() if request.param == "module" else seeded_model(every_layer(tmp_path), classes=2)
    loaded = yolort.load_model(tiny_files[0], size="96x64")
    if request.param == "new_coords":
        heads = [Head("yolo", head.anchors, 2.0, new_coords=True) for head in loaded.spec.heads]
        for layer in loaded.modules():
            if getattr(layer, "activation", "") == "linear" and hasattr(layer, "conv"):
                layer.activation = "logistic"
        loaded.spec = replace(loaded.spec, heads=heads)
    return loaded


@pytest.mark.slow
@needs_onnxruntime
@pytest.mark.parametrize("max_det", [4, 1000])
def test_onnx_gives_the_same_boxes(model, max_det, tmp_path):
    images, settings = ops.preprocess(builtin_images(), model.spec.size)[0], ops.Settings(0.05, max_det=max_det)
    (path,) = export_onnx(model, tmp_path / "m.onnx", settings)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    boxes, scores, classes, image = run_onnx(path, images)
    for index, wanted in enumerate(our_boxes(model, images, settings)):
        own = image == index
        assert_same_boxes((boxes[own].clip(0), scores[own], classes[own]), wanted, least=4)


@needs_onnxruntime
def test_onnx_from_the_command(cli, tiny_files, tmp_path):
    model = yolort.load_model(tiny_files[0])
    images, raw, empty = ops.preprocess(builtin_images(), 64)[0], tmp_path / "raw.onnx", tmp_path / "none.onnx"
    assert cli("export", raw, "--model", tiny_files[0]).code == 0
    for found, wanted in zip(run_onnx(raw, images), model(images), strict=True):
        np.testing.assert_allclose(found, wanted.detach(), atol=1e-4)
    assert json.loads(onnx.load(raw).metadata_props[0].value)["names"] == ["ant", "bee", "cat"]
    assert cli("export", empty, "--model", tiny_files[0], "--nms", "--conf", 1).code == 0
    assert [output.shape for output in run_onnx(empty, images)] == [(0, 4), (0,), (0,), (0,)]


@needs_onnxruntime
def test_the_benchmarks_nms_graph_gives_the_same_boxes(tiny_files):
    model, images = yolort.load_model(tiny_files[0]), ops.preprocess(builtin_images()[:1], 64)[0]
    graph = with_nms(model, "fp32", 0.25, plugin=False).SerializeToString()
    boxes, scores, classes = (output[0] for output in run_onnx(graph, images))
    used = scores > 0
    assert_same_boxes((boxes[used].clip(0), scores[used], classes[used]), our_boxes(model, images, ops.Settings())[0])


@pytest.mark.slow
@pytest.mark.skipif(not LIBDARKNET.is_file(), reason="Debian's darknet is not installed")
@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny"])
def test_darknet_runs_an_exported_checkpoint(name, cli, tmp_path):
    from yolort.models.checkpoint import save_checkpoint

    pytest.importorskip("cv2")  # which resizes the frame for Darknet
    model = seeded_model(name, classes=3, size="160x96")
    heads = [replace(head, anchors=np.multiply(head.anchors, 0.4).round() + 1) for head in model.spec.heads]
    model.spec = replace(model.spec, heads=heads, names=["ant", "honey bee", "猫"])
    save_checkpoint(model, checkpoint := tmp_path / "best.safetensors")
    assert cli("export", cfg := tmp_path / "out.cfg", "--model", checkpoint).code == 0
    assert (tmp_path / "out.names").read_text("utf-8") == "ant\nhoney bee\n猫\n"
    frame = np.ascontiguousarray(as_frame(builtin_images()[0]).bgr()[:288:3, :480:3])
    yolort.build(tmp_path / "e.plan", checkpoint, backend="cpu", precision="fp32")
    with yolort.Detector(tmp_path / "e.plan") as detector:
        conf = clear_threshold(detector(frame, conf=0.01).confidence)
        found = Libdarknet(cfg, cfg.with_suffix(".weights"), model.spec)(frame, conf)
        assert_same_boxes(found, arrays(detector(frame, conf=conf)), least=5)


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
def test_darknet_files_come_back_as_the_same_model(resize, tmp_path):
    model = seeded_model(every_layer(tmp_path), classes=2).with_input(resize=resize)
    back = yolort.load_model(export_darknet(model, tmp_path / "out" / "m.cfg")[0])
    images = ops.preprocess(builtin_images(), model.spec.size)[0]
    assert back.spec == model.spec
    assert torch.equal(back(images)[0], model(images)[0])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.pb", [], "names no format"),
        ("m.cfg", ["--nms"], "--nms is for ONNX only"),
        ("taken.cfg", [], "taken.weights: exists"),
        ("folder", ["--triton", "PLAN"], "Triton loads engines of full TensorRT only"),
    ],
)
def test_a_mistake_writes_nothing(name, options, message, cli, tiny_files, tiny_plan, tmp_path):
    (tmp_path / "taken.weights").write_text("mine")
    options = [tiny_plan if option == "PLAN" else option for option in options]
    outcome = cli("export", tmp_path / name, "--model", tiny_files[0], *options)
    assert (outcome.code, message in outcome.err) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.weights": "mine"}


def test_an_export_never_replaces_its_own_input(cli, tiny_files):
    assert "is an input of this command" in cli("export", tiny_files[0], "--model", tiny_files[0], "--force").err


def tensorrt_plan(path, model):
    built_for = {"runtime": "tensorrt", "version": "10.0"}
    description = PlanInfo(model.spec, "tensorrt", "fp16", 8, 100, model.head_shapes(), built_for, False)
    Plan(path, description, b"ftrt" + description.as_network_name().encode()).write({})
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("failing_call", [1, 2, 3])
@pytest.mark.parametrize("kind", ["darknet", "triton"])
def test_a_forced_export_is_all_or_nothing(kind, failing_call, cli, tiny_files, tmp_path, monkeypatch):
    def arguments(cfg):
        if kind == "darknet":
            return "export", tmp_path / "out/m.cfg", "--force", "--model", cfg
        plan = tensorrt_plan(tmp_path / f"{cfg.stem}.plan", yolort.load_model(cfg))
        return "export", tmp_path / "out", "--force", "--triton", plan

    other = export_darknet(seeded_model(every_layer(tmp_path), classes=2), tmp_path / "other.cfg")[0]
    first, second = arguments(tiny_files[0]), arguments(other)
    assert cli(*first).code == 0
    before, real, calls = contents(tmp_path / "out"), os.fsync, []

    def fill_the_disk(*arguments):
        calls.append(arguments)
        if len(calls) == failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert "Free some space" in cli(*second).err
    assert contents(tmp_path / "out") == before
    assert cli(*second).code == 0
    after = contents(tmp_path / "out")
    assert [path for path in before if after[path] == before[path]] == []


def test_a_failed_export_names_its_own_files(tiny_files, tmp_path):
    model, limits = yolort.load_model(tiny_files[0]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(
            yolort.YolortError, match=r"m\.weights \(with m\.names, m\.cfg\): cannot write it \(File too large\)"
        ):
            export_darknet(model, tmp_path / "out/m.cfg")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


def test_a_triton_folder_keeps_no_record_of_an_earlier_plan(cli, tiny_files, tmp_path):
    plan = tensorrt_plan(tmp_path / "e.plan", yolort.load_model(tiny_files[0]))
    for has_record in (True, False):
        assert cli("export", tmp_path / "out", "--triton", plan, "--force").code == 0
        assert record_path(tmp_path / "out/1/model.plan").exists() == has_record
        record_path(plan).unlink(missing_ok=True)


def test_reorg_is_warned_of(tiny_files, tmp_path, caplog):
    export_darknet(yolort.load_model(tiny_files[0]), tmp_path / "v3.cfg")
    assert "hank-ai" not in caplog.text
    export_darknet(seeded_model(every_layer(tmp_path), classes=2), tmp_path / "v2.cfg")
    assert "[reorg], which hank-ai's Darknet does not have" in caplog.text


def triton_schema():
    """ModelConfig, from NVIDIA's client, without the rest of that package."""
    for package in importlib.metadata.distributions(name="tritonclient"):
        spec = importlib.util.spec_from_file_location(
            "schema", package.locate_file("tritonclient/grpc/model_config_pb2.py")
        )
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.ModelConfig()
    pytest.skip("tritonclient is not installed")


@pytest.mark.parametrize("plugins", [False, True])
@pytest.mark.parametrize("profiles", [[], ["0", "1"]], ids=["one profile, as in plan format 1", "two profiles"])
def test_a_triton_folder(plugins, profiles, cli, tiny_files, tmp_path):
    """The folder's layout and its config. The plan holds a description and no engine, which the export never reads."""
    from google.protobuf import text_format

    if plugins and not plugin_library.plugins_major():
        pytest.skip("the plugin library was not built")
    model = yolort.load_model(tiny_files[0], names=['a "b"', "{c}", "d"], size="96x64")
    built_for = {"runtime": "tensorrt", "version": f"{plugin_library.plugins_major()}.0"}
    description = PlanInfo(model.spec, "tensorrt", "fp16", 8, 100, model.head_shapes(), built_for, plugins)
    description = replace(description, batch_1_profile=bool(profiles))
    Plan(plan := tmp_path / "e.plan", description, b"ftrt" + description.as_network_name().encode()).write({})
    assert cli("export", folder := tmp_path / "models/yolo", "--triton", plan).code == 0

    config = text_format.Parse((folder / "config.pbtxt").read_text(), triton_schema())
    assert (config.platform, config.max_batch_size, config.HasField("dynamic_batching")) == ("tensorrt_plan", 8, True)
    assert (config.input[0].name, list(config.input[0].dims)) == ("images", [3, 64, 96])
    assert list(config.instance_group[0].profile) == profiles
    assert ("boxes" in [output.name for output in config.output]) == plugins
    assert read_plan(folder / "1/model.plan").info.spec == model.spec
    assert (folder / "labels.txt").read_text() == 'a "b"\n{c}\nd\n'
    assert (folder / "libyolort_plugins.so").is_file() == plugins
