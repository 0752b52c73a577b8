"""Real engines from TensorRT for RTX, which builds without a GPU; the plugins; and engines that run, where they can."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest
import torch
from support.cases import REGION, TREE, make_spec, random_truths
from support.layers import every_layer
from support.loss_plugin import loss_model, plugin_terms
from support.models import arrays
from support.modules import own_model
from support.native import BUILD, built

import yolort
from benchmarks.peers import matched
from benchmarks.seeded import seeded_model
from yolort import Detector, YolortError, ops
from yolort.backends.tensorrt import builder, plugin_library, plugins
from yolort.backends.tensorrt import libraries as tensorrt
from yolort.backends.tensorrt.backend import TensorRtBackend, TensorRtRtxBackend
from yolort.core.devices import choose_device
from yolort.core.driver import Gpu
from yolort.core.installation import is_installed
from yolort.core.plan import PlanInfo, read_plan, record_path
from yolort.export.triton import triton_config
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.precision import spelled_out, with_precision
from yolort.graph.writer import batched, empty_model
from yolort.images import builtin_images, read_rgb
from yolort.models.to_onnx import to_onnx


def needs(module):
    return pytest.mark.skipif(not is_installed(module), reason=f"{module} is not installed")


needs_plugins = pytest.mark.skipif(not plugin_library.LIBRARY.is_file(), reason="the plugin library was not built")


def rtx_plan(folder, model, **options):
    yolort.build(folder / "e.plan", model, backend="tensorrt-rtx", **options)
    return read_plan(folder / "e.plan")


@pytest.mark.slow
@needs("tensorrt_rtx")
@pytest.mark.parametrize(("name", "precision", "batch"), [("yolov2", "fp32", 1), ("yolov3", "fp16", 4)])
def test_whole_models_build(name, precision, batch, tmp_path):
    model = seeded_model(name, size="160x96")
    plan = rtx_plan(tmp_path, model, precision=precision, batch=batch)
    description = plan.info
    assert (description.spec, description.precision, description.batch) == (model.spec, precision, batch)
    weights = model.network.stored_count() * (4 if precision == "fp32" else 2)
    assert 0.95 * weights < len(plan.payload) == plan.path.stat().st_size < 1.3 * weights
    plan.path.unlink()


@pytest.mark.slow
@needs("tensorrt_rtx")
@pytest.mark.parametrize(("kind", "precision"), [("layers", "fp16"), ("module", "fp16"), ("layers", "bf16")])
def test_every_layer_and_a_users_module_build(kind, precision, tmp_path):
    model = own_model() if kind == "module" else seeded_model(every_layer(tmp_path), classes=2)
    assert rtx_plan(tmp_path, model, precision=precision, batch=2).info.spec == model.spec


@pytest.mark.slow
@needs("tensorrt_rtx")
@pytest.mark.parametrize(
    ("name", "size"), [("yolo26n_640_float", (160, 96)), ("yolov5n_fp16", (128, 128)), ("yolox_nano", (96, 160))]
)
def test_onnx_models_build(name, size, data, tmp_path):
    info = rtx_plan(tmp_path, data / f"models/onnx/{name}.onnx", size=size, precision="fp16", batch=2).info
    assert (info.spec.size, info.precision, info.stride) == (size, "fp16", 0)


@needs("tensorrt_rtx")
def test_the_plan_is_enough_unless_its_classes_are_too_long(tiny_files, tmp_path):
    record_path(rtx_plan(tmp_path, tiny_files[0], names=["ant", "蜂", '"}\0']).path).unlink()
    assert read_plan(tmp_path / "e.plan").info.spec.names == ("ant", "蜂", '"}\0')
    names = tuple(letter * 2000 for letter in "abc")
    assert rtx_plan(tmp_path, tiny_files[0], names=names).info.spec.names == names
    record_path(tmp_path / "e.plan").unlink()
    with pytest.raises(YolortError, match=r"its class list is in e\.plan\.json, which is missing"):
        read_plan(tmp_path / "e.plan")


@needs("tensorrt_rtx")
def test_the_record_shows_a_damaged_engine(tiny_files, tmp_path):
    plan = rtx_plan(tmp_path, tiny_files[0])
    plan.path.write_bytes(plan.payload[:-1] + bytes([plan.payload[-1] ^ 1]))
    with pytest.raises(YolortError, match="fails the checksum in its record"):
        read_plan(plan.path)


@needs("tensorrt_rtx")
def test_a_mismatch_is_named(tiny_files, tmp_path):
    description = rtx_plan(tmp_path, tiny_files[0]).info
    assert TensorRtRtxBackend().why_not_run(description, Gpu("L4", (8, 9))) is None
    assert "TensorRT for RTX does not support H100 (sm_90)" in TensorRtRtxBackend().why_not_run(
        description, Gpu("H100", (9, 0))
    )
    other = replace(description, built_for={"runtime": "tensorrt", "version": "10.3.0"})
    assert "10.3.0" in TensorRtBackend().why_not_run(other, Gpu("L4", (8, 9)))


@needs("tensorrt_rtx")
def test_an_engine_that_hides_its_name_is_described_by_its_record(tiny_files, tmp_path, monkeypatch):
    monkeypatch.setattr(PlanInfo, "as_network_name", lambda description: "hidden")
    plan = rtx_plan(tmp_path, tiny_files[0])
    assert (b"yolort-plan" in plan.payload, plan.info.spec.names) == (False, ("ant", "bee", "cat"))
    record_path(plan.path).unlink()
    with pytest.raises(YolortError, match=r"needs e\.plan\.json beside it"):
        read_plan(plan.path)


@needs("tensorrt_rtx")
@pytest.mark.parametrize(("batch", "wanted"), [(1, [(1, 1, 1)]), (4, [(1, 4, 4), (1, 1, 1)])])
def test_batch_1_has_a_profile_of_its_own(batch, wanted, tiny_files, tmp_path, monkeypatch):
    config, profiles = tensorrt.library(tensorrt.RTX)[0].IBuilderConfig, []
    add = config.add_optimization_profile
    monkeypatch.setattr(
        config, "add_optimization_profile", lambda *given: (profiles.append(given[1].get_shape("images")), add(*given))
    )
    assert rtx_plan(tmp_path, tiny_files[0], batch=batch).info.batch_1_profile == (len(wanted) == 2)
    assert [tuple(shape[0] for shape in profile) for profile in profiles] == wanted


@pytest.mark.parametrize("kind", ["Mish", "HardSwish"])
def test_an_activation_that_is_spelled_out_is_the_same(kind):
    model, x = empty_model((8, 8)), torch.linspace(-9, 9, 192).view(1, 3, 8, 8)
    model.graph.node.append(onnx.helper.make_node(kind, ["images"], ["head0"]))
    model.graph.output.append(batched("head0", (3, 8, 8)))
    parts = spelled_out(model)
    assert kind not in {node.op_type for node in parts.graph.node}
    torch.testing.assert_close(TorchInterpreter(parts).run(x), TorchInterpreter(model).run(x))


@needs("tensorrt_rtx")
def test_ctrl_c_inside_a_callback_ends_the_build(tiny_files, monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    monkeypatch.setattr("rich.progress.Progress.add_task", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    for name in "update", "remove_task":
        monkeypatch.setattr(f"rich.progress.Progress.{name}", lambda *_, **__: None)
    with pytest.raises(KeyboardInterrupt):
        builder.build_engine(to_onnx(yolort.load_model(tiny_files[0])), tensorrt.RTX, None, 1)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def graph_tensors(values):
    """Each one's type, by Triton's name for it, and its shape after the batch."""
    types = {onnx.TensorProto.FLOAT: "FP32", onnx.TensorProto.FLOAT16: "FP16", onnx.TensorProto.INT32: "INT32"}
    tensors = {value.name: value.type.tensor_type for value in values}
    return {
        name: (types[tensor.elem_type], [side.dim_value for side in tensor.shape.dim[1:]])
        for name, tensor in tensors.items()
    }


def triton_tensors(info, role):
    lines = re.findall(role + r' { name: "(\w+)" data_type: TYPE_(\w+) dims: (\[.*\])', triton_config(info))
    return {name: (kind, json.loads(dims)) for name, kind, dims in lines}


@pytest.mark.parametrize("with_plugins", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_triton_is_told_of_every_tensor_of_the_engine(with_plugins, precision, tiny_files):
    model = yolort.load_model(tiny_files[0])
    graph = with_precision(to_onnx(model), precision)
    if with_plugins:
        plugins.append_postprocessing(graph, model.spec, 100)
    info = PlanInfo(model.spec, "tensorrt", precision, 4, 100, model.head_shapes(), {}, with_plugins)
    info = replace(info, nms_indices=with_plugins)
    assert triton_tensors(info, "input") == graph_tensors(graph.graph.input)
    assert triton_tensors(info, "output") == graph_tensors(graph.graph.output)


def test_a_stored_engine_with_version_1_of_nms_is_not_asked_for_indices(tiny_files):
    model = yolort.load_model(tiny_files[0])
    fields = PlanInfo(model.spec, "tensorrt", "fp32", 4, 100, model.head_shapes(), {}, True).to_json()
    for name in "stride", "nms_indices", "batch_1_profile":
        del fields[name]
    info = PlanInfo.from_json(fields | {"format": 2})
    assert [*triton_tensors(info, "output")] == ["boxes", "scores", "classes", "counts", "head0", "head1"]


@pytest.mark.slow
def test_the_plugins_cpp_test():
    built("_emulated")
    if "TENSORRT_INCLUDE_DIR-NOTFOUND" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("TensorRT's headers are not installed")
    done = subprocess.run([built("plugin_test") / "plugin_test"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "0 did not" in done.stdout


def in_lean(code, **environment):
    """What a script prints in a process of its own, with `registry` from the real TensorRT lean runtime."""
    start = "import ctypes, sys, tensorrt_lean as trt\nregistry, library = trt.get_plugin_registry(), sys.argv[1]\n"
    check = f"if not trt.__version__.startswith('{plugin_library.plugins_major()}.'): sys.exit(77)\n"
    command = [sys.executable, "-c", start + check + code, plugin_library.LIBRARY]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, cwd=Path(__file__).parents[1]
    )
    if done.returncode == 77:
        pytest.skip("tensorrt-lean is of another major version than the headers")
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@needs("tensorrt_lean")
@needs_plugins
@pytest.mark.parametrize("way", ["not at all", "load_library", "dlopen", "LD_PRELOAD"])
def test_the_plugins_register(way):
    code = {"load_library": "assert registry.load_library(library)\n", "dlopen": "ctypes.CDLL(library)\n"}.get(way, "")
    libraries = next(Path(find_spec("tensorrt_lean").origin).parents[1].glob("tensorrt_lean*_libs"))
    environment = (
        {"LD_PRELOAD": str(plugin_library.LIBRARY), "LD_LIBRARY_PATH": str(libraries)} if way == "LD_PRELOAD" else {}
    )
    code += "print(*sorted(f'{c.name}/{c.plugin_version}' for c in registry.all_creators if 'Yolort' in c.name))"
    creators = [
        f"Yolort{name}"
        for name in ("AlignedLoss/1", "Decode/1", "Gather/1", "Masks/1", "Nms/1", "Nms/2", "RegionLoss/1")
    ]
    assert in_lean(code, **environment) == ([] if way == "not at all" else creators)


@needs("tensorrt_lean")
@needs_plugins
@pytest.mark.parametrize(("stored", "nms_outputs"), [(False, "5"), (True, "4")], ids=["NMS 2", "NMS 1"])
def test_the_onnx_nodes_make_plugins_in_tensorrt(stored, nms_outputs, tmp_path):
    """Attributes become fields as TensorRT's parser makes them: int32 and float32 arrays, by the creator's names.

    A stored engine names version 1 of every plugin, and has no bins.
    """
    spec = make_spec(REGION, 8, tree=TREE)
    model = empty_model(spec.size)
    plugins.append_postprocessing(model, spec, 100)
    model.graph.node.extend(loss_model(spec, [(65, 5, 7)], 16, ops.LossConfig()).graph.node)
    (tmp_path / "nodes.onnx").write_bytes(model.SerializeToString())
    code = f"""import numpy, onnx
registry.load_library(library)
for node in onnx.load({str(tmp_path / "nodes.onnx")!r}).graph.node:
    attributes = {{a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}}
    creator = registry.get_creator(node.op_type, attributes.pop("plugin_version", b"1").decode(), "")
    values = {{name: numpy.array(value, ndmin=1) for name, value in attributes.items()}}
    values = {{name: v.astype("int32" if v.dtype.kind == "i" else "float32") for name, v in values.items()}}
    assert set(values) == {{field.name for field in creator.field_names}}
    if {stored}:
        creator = registry.get_creator(node.op_type, "1", "")
        del values["bins"]
    types = {{"i": trt.PluginFieldType.INT32, "f": trt.PluginFieldType.FLOAT32}}
    fields = [trt.PluginField(name, v, types[v.dtype.kind]) for name, v in values.items()]
    plugin = creator.create_plugin(node.name, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    print(plugin.get_capability_interface(trt.PluginCapabilityType.BUILD).num_outputs, len(node.output))"""
    assert in_lean(code) == ["2", "2", nms_outputs, "5", "3", "3"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "way",
    [
        pytest.param("with plugins", marks=[needs("tensorrt"), needs_plugins]),
        pytest.param("without plugins", marks=needs("tensorrt")),
        pytest.param("rtx", marks=needs("tensorrt_rtx")),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_engines_run(way, precision, tiny_files, tmp_path, monkeypatch):
    if way == "rtx" and tensorrt.obstacle(tensorrt.RTX, choose_device().gpu):
        pytest.skip("TensorRT for RTX does not support this GPU")
    if way == "without plugins":
        monkeypatch.setattr(plugin_library, "LIBRARY", tmp_path / "absent.so")
    backend, model = "tensorrt-rtx" if way == "rtx" else "tensorrt", yolort.load_model(tiny_files[0])
    record = yolort.build(tmp_path / "e.plan", model, backend=backend, precision=precision, batch=3)
    assert record["description"]["plugins"] == (way == "with plugins")
    assert record["verification"]["agreeing"] >= 143
    frames = [read_rgb(path)[..., ::-1] for path in builtin_images() * 2][:5]
    with Detector(tmp_path / "e.plan", conf=0.1) as detector:
        for found, frame in zip(detector(frames), frames, strict=True):
            assert len(found) >= 3  # in fp16, near scores may change places between batch sizes
            assert matched(arrays(detector(frame)), arrays(found), pixels=2, score=0.02).mean() >= 0.8
        truths = torch.tensor([[[2, 0.5, 0.25, 0.25, 0.25, 1]]])
        wanted = ops.region_loss(model(ops.preprocess(frames[:1], 64)[0]), truths, model.spec, "yolo").terms
        torch.testing.assert_close(
            detector.loss(frames[0], [[2, 144, 48, 240, 144]]).terms, wanted, rtol=0.03, atol=0.03
        )


@pytest.mark.gpu
@needs("tensorrt")
@needs_plugins
def test_a_class_tree_reaches_the_plugins(tmp_path):
    spec = make_spec(REGION, 8, tree=TREE)
    torch.manual_seed(0)
    model = yolort.Model(torch.nn.Conv2d(3, 65, 32, 32), spec).eval()
    yolort.build(tmp_path / "e.plan", model, backend="tensorrt", precision="fp32")  # it verifies decode and NMS
    heads = [head.detach() for head in model(ops.preprocess(builtin_images()[:1], spec.size)[0])]
    truths, config = random_truths(spec, batch=1), ops.LossConfig()
    wanted = ops.region_loss(heads, truths, spec, config).terms
    torch.testing.assert_close(
        plugin_terms(heads, truths, spec, config, choose_device().gpu), wanted, rtol=1e-3, atol=1e-3
    )
