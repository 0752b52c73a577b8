"""How ONNX files are stored, what they say of themselves, and which are refused."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from models import onnx_files as files
from models.onnx_files import ULTRALYTICS, Net, saved
from onnx import TensorProto, helper, numpy_helper

import yolort
from yolort import YolortError
from yolort.compiler.cache import plan_for
from yolort.images import builtin_images
from yolort.models.onnx.importer import import_onnx

BESIDE = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def edited(model, change):
    change(model.graph)
    return model


def sides(graph):
    return graph.input[0].type.tensor_type.shape.dim


def first_reads(kind, *constants):
    """The image goes through one more node."""

    def change(graph):
        names = [f"c{index}" for index in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, constants), names))
        graph.node[0].input[0] = "changed"
        graph.node.append(helper.make_node(kind, ["images", *names], ["changed"]))

    return change


def make_dynamic(graph):
    for axis in 0, 2, 3:
        sides(graph)[axis].dim_param = f"side{axis}"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (files.classifier, "is a classifier"),
        (files.v7_plain, "--grid"),
        (lambda: files.yolox(gain=1e-5), "--family yolox-legacy"),
        (lambda: files.v8({}, Net(gain=1 / 255)), "hardly responds.*--input"),
        (lambda: files.v5({}, power=3.0), "4 scores.*--names"),
        (lambda: files.end_to_end(scale=0.5), "not the corners, score and class"),
        (lambda: (net := Net()).model({"a": net.Sigmoid(net.flat(12))}), r"\(a \[1, 12, 120\]\).*does not know"),
        (lambda: edited(files.v8(), first_reads("GridSample", 0.0)), "DETR"),
        (lambda: edited(files.v8(), first_reads("ReorderInput")), "ReorderInput, which is not a standard"),
        (lambda: edited(files.v8(), first_reads("QGemm", 1.0)), "already quantised, with QGemm.*--precision int8"),
        (lambda: edited(files.v8(), lambda g: g.input.add(name="sizes")), r"2 inputs \(images, sizes\)"),
        (lambda: edited(files.v8(), lambda g: setattr(sides(g)[1], "dim_value", 4)), "has 4 channels"),
        (lambda: edited(files.v8(), lambda g: setattr(sides(g)[2], "dim_value", 10**6)), "over the limit"),
        (lambda: edited(files.v8(), lambda g: g.node.pop(3)), "damaged"),
        (lambda: edited(files.v8(), lambda g: g.initializer[0].dims.append(10**9)), "damaged"),
        (lambda: files.v8({"yolort": "{"}), "metadata is damaged"),
    ],
)
def test_a_file_is_refused_by_name(make, message, tmp_path):
    with pytest.raises(YolortError, match=f"model.onnx: .*({message})"):
        import_onnx(saved(make(), tmp_path))


@pytest.mark.slow
def test_damaged_bytes_give_only_our_errors(tmp_path):
    content, path, chance = files.v5().SerializeToString(), tmp_path / "model.onnx", random.Random(0)
    for damaged in b"", b"<html>", content[: len(content) // 2], b"version https://git-lfs.github.com/spec/v1":
        path.write_bytes(damaged)
        with pytest.raises(YolortError, match=r"damaged|git lfs pull"):
            import_onnx(path)
    for _ in range(60):
        changed = bytearray(content)
        changed[chance.choice([chance.randrange(5000), -chance.randrange(200)])] = chance.randrange(256)
        path.write_bytes(changed)
        with contextlib.suppress(YolortError):
            onnx.checker.check_model(import_onnx(path).graph)


def test_weights_beside_the_file_are_read_and_are_part_of_its_cache_key(tmp_path):
    whole = import_onnx(saved(files.v8(), tmp_path)).graph
    assert import_onnx(path := saved(files.v8(), tmp_path, **BESIDE)).graph == whole
    (tmp_path / "backup.bin").hardlink_to(tmp_path / "weights.bin")
    assert import_onnx(path).graph == whole
    first = plan_for(path, "cpu")
    (weights := tmp_path / "weights.bin").write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert plan_for(path, "cpu") != first
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(YolortError, match="damaged"):
        import_onnx(path)
    weights.unlink()
    with pytest.raises(YolortError, match=r"weights\.bin, which is missing"):
        import_onnx(path)


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link.bin"])
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    model = onnx.load(saved(files.v8(), tmp_path, **BESIDE), load_external_data=False)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(YolortError, match="point outside its folder"):
        import_onnx(inner / "model.onnx")


def test_a_half_precision_file_with_its_nodes_out_of_order(tmp_path):
    model = files.v5()
    for tensor in (tensor for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    first_reads("Cast")(model.graph)
    model.graph.node[-1].attribute.append(helper.make_attribute("to", TensorProto.FLOAT16))
    source = import_onnx(saved(model, tmp_path))
    assert [list(head.anchors) for head in source.spec.heads] == list(files.ANCHORS.values())
    assert {tensor.data_type for tensor in source.graph.graph.initializer} == {TensorProto.FLOAT}
    assert "Cast" not in {node.op_type for node in source.graph.graph.node}


def test_the_size_is_the_graphs_then_the_options_then_the_metadatas(tmp_path):
    stale = saved(files.v8(ULTRALYTICS | {"imgsz": "[640, 640]"}), tmp_path)
    assert import_onnx(stale).spec.size == (96, 64)
    assert import_onnx(stale, size=128).head_shapes == [(67, 16, 16), (67, 8, 8)]
    with pytest.raises(YolortError, match="depends on the size that it was exported for, 96x64"):
        import_onnx(saved(files.v8(offset=0.0), tmp_path), size=128)
    assert import_onnx(saved(edited(files.v8(), make_dynamic), tmp_path)).spec.size == (96, 64)
    dynamic = saved(edited(files.darknet_without_boxes(), make_dynamic), tmp_path)
    assert import_onnx(dynamic, size="64x32").head_shapes == [(24, 4, 8), (24, 2, 4)]
    with pytest.raises(YolortError, match=r"at 72x72.*--size"):
        import_onnx(dynamic, size=72)


def test_names_are_checked_against_the_graph(tmp_path, caplog):
    assert import_onnx(path := saved(files.v8(), tmp_path)).spec.names == ("ant", "bee", "cat")
    assert import_onnx(path, ["x", "y", "z"]).spec.names == ("x", "y", "z")
    with pytest.raises(YolortError, match="has 2 names, but the model has 3"):
        import_onnx(path, ["x", "y"])
    assert import_onnx(saved(files.v8(classes=2), tmp_path)).spec.names == ("class 0", "class 1")
    assert "3 names for 2 classes" in caplog.text
    assert import_onnx(saved(files.v8({"names": "__import__('os').abort()"}), tmp_path)).spec.classes == 3


def test_a_file_whose_further_columns_are_not_understood_says_so(tmp_path, caplog):
    assert import_onnx(saved(files.v8(extra=6), tmp_path)).spec.extra is None
    assert "no keypoints" in caplog.text


def test_commands_that_cannot_take_the_file_say_what_to_do(cli, tiny_files, tmp_path):
    path, plan = saved(files.v8(), tmp_path), tmp_path / "e.plan"
    for arguments, remedy in [
        (["build", plan, "--model", "best.pt"], "yolo export model=best.pt format=onnx"),
        (["build", plan, "--model", path, "--weights", tiny_files[1]], "Leave out --weights"),
        (["build", plan, "--model", path, "--family", "yolov99"], "Use one of ultralytics"),
        (["build", plan, "--model", tiny_files[0], "--family", "yolox"], "is for an ONNX file"),
        (["build", plan, "--model", tiny_files[0], "--input", "rgb,0-1"], "--input is for an ONNX file"),
        (["build", plan, "--model", tmp_path / "missing.onnx"], "Check the path"),
    ]:
        outcome = cli(*arguments)
        assert outcome.code != 0
        assert remedy in " ".join(outcome.err.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [
        ("yolov5n_fp16", "yolov5", 1),
        ("yolov8n-seg_320_int8", "distances", 1),
        ("yolo26n_640_float", "distances", 1),
        ("yolox_nano_fish", "yolox", 255),
    ],
)
def test_published_files_are_recognised(name, kind, white, data):
    spec = import_onnx(data / "models/onnx" / f"{name}.onnx").spec
    assert (spec.heads[0].kind, spec.preprocessing.white, spec.postprocessing.nms) == (kind, white, "26" not in name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolox_nano", "yolov8n_320_int8"])
def test_a_published_file_finds_the_astronaut(name, data, tmp_path):
    yolort.build(plan := tmp_path / "e.plan", data / "models/onnx" / f"{name}.onnx", backend="cpu")
    with yolort.Detector(plan) as detector:
        found = detector(builtin_images()[0])
        assert (detector.names[found.class_id[0]], found.confidence[0] > 0.6) == ("person", True)


def test_a_layout_of_its_own_is_refused(data):
    with pytest.raises(YolortError, match=r"\[605, 95\].*does not know"):
        import_onnx(data / "models/onnx/yolo-fastestv2.onnx")
