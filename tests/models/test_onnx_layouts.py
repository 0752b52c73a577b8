"""Each exporter's layout, against ONNX Runtime on the same file. A new layout needs a row in `LAYOUTS`."""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from models import onnx_files as files
from models.onnx_files import HEIGHT, NAMES, ULTRALYTICS, WIDTH, Net, saved
from PIL import Image

import yolort
from benchmarks.torch_peers import import_onnxruntime
from yolort.core import reference
from yolort.core.installation import is_installed
from yolort.core.plan import read_plan
from yolort.core.settings import Settings
from yolort.export.triton import triton_config
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.precision import tail_of, with_precision
from yolort.graph.quantiser import QuantisationConfig, Quantiser
from yolort.graph.support import check_supported
from yolort.images import builtin_images
from yolort.models.onnx.families import FAMILIES
from yolort.models.onnx.importer import import_onnx

IMAGES = np.random.default_rng(1).random((3, 3, HEIGHT, WIDTH), np.float32)


def corners(rows):
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])


def by_column(outputs, classes=3):
    rows = outputs["output0"][0].T
    return corners(rows), rows[:, 4 : 4 + classes]


def by_row(outputs, classes=3):
    rows = next(iter(outputs.values()))[0]
    return corners(rows), rows[:, 4:5] * rows[:, 5 : 5 + classes]


def objectness_alone(outputs):
    return corners(outputs["output0"][0]), outputs["output0"][0, :, 4:5]


def undecoded(outputs):
    rows = outputs["output"][0].copy()
    rows[:, :2], rows[:, 2:4] = (rows[:, :2] + files.CELLS) * files.STRIDE_OF, np.exp(rows[:, 2:4]) * files.STRIDE_OF
    return by_row({"output": rows[None]})


def around_landmarks(outputs):
    return by_row({"output0": np.delete(outputs["output0"], range(5, 15), 2)}, 2)


def apart(outputs):
    return outputs["boxes"][0, :, 0] * (WIDTH, HEIGHT, WIDTH, HEIGHT), outputs["confs"][0]


class Layout(NamedTuple):
    make: object
    read: object
    kind: str
    family: str


LAYOUTS = {
    "v5": Layout(files.v5, by_row, "yolov5", "yolov5"),
    "v5, opset 9": Layout(lambda: files.v5(net=Net(opset=9)), by_row, "yolov5", "yolov5"),
    "v5, Focus, batch 2": Layout(lambda: files.v5(net=Net("focus", batch=2)), by_row, "yolov5", "yolov5"),
    "v5, ShuffleNet": Layout(lambda: files.v5(net=Net(block=files.shuffle)), by_row, "yolov5", "yolov5"),
    "v5, masks": Layout(lambda: files.v5(masks=8), by_row, "yolov5", "yolov5"),
    "v5, one class": Layout(lambda: files.v5(classes=1), by_row, "yolov5", "yolov5"),
    "v6": Layout(files.v6, by_row, "distances", "yolov6"),
    "v7": Layout(lambda: files.v5({}), by_row, "yolov5", "yolov7"),
    "v7, one class": Layout(lambda: files.v5({}, classes=1), objectness_alone, "yolov5", "yolov7"),
    "v8": Layout(files.v8, by_column, "distances", "ultralytics"),
    "v8, four classes": Layout(
        lambda: files.v8({}, classes=4, bins=1), lambda o: by_column(o, 4), "distances", "ultralytics"
    ),
    "v8, masks": Layout(lambda: files.v8(extra=8, masks=True), by_column, "distances", "ultralytics"),
    "pose, no metadata": Layout(
        lambda: files.v8({}, classes=1, bins=1, extra=6), lambda o: by_column(o, 1), "distances", "ultralytics"
    ),
    "11": Layout(lambda: files.v8(net=Net(block=files.attention, opset=20)), by_column, "distances", "ultralytics"),
    "v9, two heads": Layout(files.v9_dual, by_column, "distances", "yolov9"),
    "yolox": Layout(files.yolox, undecoded, "yolox", "yolox"),
    "yolox, one class": Layout(lambda: files.yolox(1), undecoded, "yolox", "yolox"),
    "yolox, decoded": Layout(lambda: files.yolox(decoded=True), by_row, "yolox", "yolox"),
    "yolox, legacy": Layout(lambda: files.yolox(gain=1 / 4), undecoded, "yolox", "yolox-legacy"),
    "landmarks": Layout(files.with_landmarks, lambda o: by_row(o, 2), "boxes", "ultralytics"),
    "landmarks before the classes": Layout(
        lambda: files.with_landmarks(True), around_landmarks, "boxes", "ultralytics"
    ),
    "darknet": Layout(files.darknet, apart, "yolo", "darknet"),
    "darknet, one class": Layout(lambda: files.darknet(1), apart, "yolo", "darknet"),
    "another grid": Layout(lambda: files.v8(offset=0.0), by_column, "boxes", "ultralytics"),
    "another size rule": Layout(lambda: files.v5(ULTRALYTICS, power=3.0), by_row, "boxes", "ultralytics"),
}
FAMILY_FILES = ["v5", "v6", "11", "yolox", "darknet", "another grid"]


def in_onnx_runtime(model, image):
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    outputs = session.run(None, {"images": np.stack([image] * session.get_inputs()[0].shape[0])})
    return {output.name: value for output, value in zip(session.get_outputs(), outputs, strict=True)}


def decoded(source, images):
    """Every box and score of each image, from the graph that the compiler is given, run as one batch."""
    heads = TorchInterpreter(source.graph).run(torch.from_numpy(images))
    return [
        reference.decode([head[i].numpy() for head in heads], source.spec, Settings(0.0)) for i in range(len(images))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_the_files_own_boxes(name, tmp_path):
    make, read, kind, family = LAYOUTS[name]
    source = import_onnx(saved(model := make(), tmp_path))
    spec = source.spec
    assert (spec.size, spec.heads[0].kind) == ((WIDTH, HEIGHT), kind)
    assert (spec.resize, spec.preprocessing, spec.postprocessing) == FAMILIES[family][:3]
    onnx.checker.check_model(source.graph, full_check=True)
    check_supported(source.graph, "this test")
    assert not {"BatchNormalization", "Cast", "Identity", "Shape", "Tanh"} & {
        n.op_type for n in source.graph.graph.node
    }
    images = IMAGES * spec.preprocessing.white
    for image, (boxes, scores) in zip(images, decoded(source, images), strict=True):
        wanted_boxes, wanted_scores = read(in_onnx_runtime(model, image))
        by_reference = reference.decode(source.reference(image, None), spec, Settings(0.0))
        for found in (boxes, scores), by_reference:
            np.testing.assert_allclose(found[0], wanted_boxes, rtol=1e-4, atol=0.01)
            np.testing.assert_allclose(found[1], wanted_scores, atol=1e-5)


def test_a_focus_stem_becomes_one_convolution(tmp_path):
    graph = ir.from_proto(import_onnx(saved(files.yolox(), tmp_path)).graph).graph
    (stem,) = graph.inputs[0].consumers()
    assert (stem.op_type, list(stem.attributes["strides"].value), stem.inputs[1].shape) == (
        "Conv",
        [2, 2],
        (8, 3, 6, 6),
    )


@pytest.mark.parametrize(
    ("make", "has_nms"),
    [(files.end_to_end, False), (lambda: files.end_to_end({}), False), (files.deepstream, True)],
    ids=["end to end", "end to end, no metadata", "DeepStream"],
)
def test_rows_of_six_are_among_the_decoded_boxes(make, has_nms, tmp_path):
    source = import_onnx(saved(model := make(), tmp_path))
    assert source.spec.postprocessing.nms == has_nms
    ((boxes, scores),), ((rows,),) = decoded(source, IMAGES[:1]), in_onnx_runtime(model, IMAGES[0]).values()
    for *box, score, label in rows:
        assert (abs(boxes - box).max(1) + abs(scores[:, int(label)] - score)).min() < 1e-3


@pytest.mark.parametrize("plugin", [False, True])
def test_a_files_nms_is_replaced_and_its_thresholds_are_kept(plugin, tmp_path):
    source = import_onnx(saved(files.v7_end_to_end(plugin), tmp_path))
    assert (source.spec.postprocessing.conf, source.spec.postprocessing.iou) == (0.3, 0.6)
    assert source.graph == import_onnx(saved(files.v5({}), tmp_path)).graph


def test_raw_darknet_heads_take_their_anchors_from_the_doc_strings(tmp_path):
    spec = import_onnx(saved(files.darknet_without_boxes(), tmp_path)).spec
    assert ([list(head.anchors) for head in spec.heads], spec.resize) == (list(files.ANCHORS.values()), "stretch")
    assert [head.scale_xy for head in spec.heads] == [1.2, 1.2]


def test_a_scale_that_raw_darknet_heads_do_not_record_is_read_from_their_cfg(tmp_path):
    path = saved(files.darknet_without_boxes(scale=""), tmp_path)
    with pytest.raises(yolort.YolortError, match=r"does not record scale_x_y.*beside it as model\.cfg"):
        import_onnx(path)
    section = "[yolo]\nnum=6\nmask={}\nanchors=10,13,16,30,33,23,30,61,62,45,59,50\nscale_x_y={}\n"
    path.with_suffix(".cfg").write_text("[net]\n" + section.format("3,4,5", 1.1) + section.format("0,1,2", 2))
    assert [head.scale_xy for head in import_onnx(path).spec.heads] == [2, 1.1]


def test_a_file_that_prepares_its_own_input_gets_bytes_in_bgr(tmp_path):
    how = import_onnx(saved(files.v6(Net("bgr bytes")), tmp_path)).spec.preprocessing
    assert (how.color, how.white) == ("bgr", 255)


@pytest.mark.parametrize("options", [[], ["--nms", "--iou", "0.6"]])
def test_yolorts_own_export_builds(options, tiny_files, tiny_plan, cli, tmp_path):
    assert cli("export", tmp_path / "own.onnx", "--model", tiny_files[0], *options).code == 0
    yolort.build(tmp_path / "own.plan", tmp_path / "own.onnx", backend="cpu", precision="fp32")
    spec, wanted = read_plan(tmp_path / "own.plan").info.spec, read_plan(tiny_plan).info.spec
    assert (spec.heads, spec.names, spec.postprocessing.iou) == (wanted.heads, wanted.names, 0.6 if options else 0.45)


@pytest.mark.parametrize("name", FAMILY_FILES)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_family_builds_and_verifies_at_the_default_precision(name, backend, tmp_path, caplog):
    record = yolort.build(tmp_path / "e.plan", saved(LAYOUTS[name].make(), tmp_path), backend=backend, batch=2)
    assert record["verification"]["agreeing"] >= 0.9 * record["verification"]["boxes"]
    assert "not close enough" not in caplog.text


@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="tensorrt_rtx is not installed")
@pytest.mark.parametrize("name", ["11", "another grid"])
def test_tensorrt_for_rtx_builds_attention_and_a_kept_tail(name, tmp_path):
    yolort.build(plan := tmp_path / "e.plan", saved(LAYOUTS[name].make(), tmp_path), backend="tensorrt-rtx", batch=2)
    assert read_plan(plan).info.spec.heads[0].kind == LAYOUTS[name].kind


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_kept_tail_stays_in_fp32(precision, tmp_path):
    graph = import_onnx(saved(files.v8(offset=0.0), tmp_path)).graph
    typed = ir.from_proto(onnx.shape_inference.infer_shapes(with_precision(graph, precision))).graph
    tail = tail_of(typed)
    assert {"Conv", "Softmax", "Sub"} <= {node.op_type for node in tail}
    assert {node.outputs[0].dtype for node in tail} == {ir.DataType.FLOAT}
    body = [node.outputs[0].dtype for node in typed if node.op_type == "Conv" and node not in tail]
    assert set(body) == {ir.DataType.FLOAT16 if precision == "fp16" else ir.DataType.BFLOAT16}
    assert len(Quantiser(graph, QuantisationConfig(True, 127)).layers) == len(body)


def test_openvino_keeps_the_tail_in_fp32(tmp_path):
    """With no weights in its last convolutions, only the tail's own rounding could move a box."""
    model = files.v8(offset=0.01)
    for tensor in model.graph.initializer:
        if tuple(tensor.dims) in ((64, 16, 1, 1), (64, 32, 1, 1), (64,)):
            tensor.raw_data = bytes(len(tensor.raw_data))
    yolort.build(plan := tmp_path / "e.plan", saved(model, tmp_path), backend="cpu", precision="bf16")
    with yolort.Detector(plan) as detector:
        found = detector(np.zeros((HEIGHT, WIDTH, 3), np.uint8), conf=0.01, iou=1.0)
    inside = found.xyxy[:, 2][found.xyxy[:, 2] < WIDTH]
    assert len(inside) > 10
    np.testing.assert_allclose((inside - 0.08) % 8, 4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["11", "another grid"])
def test_int8_and_the_commands_that_take_a_plan(name, cli, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in range(8):
        with Image.open(builtin_images()[number % 3]) as image:
            image.resize((WIDTH, HEIGHT)).rotate(10 * number).save(folder / f"{number}.png")
    path, plan = saved(LAYOUTS[name].make(), tmp_path), tmp_path / "e.plan"
    record = yolort.build(plan, path, backend="cpu", precision="int8", calibration=folder, budget=100)
    assert (record["verification"]["precision"], record["int8"]["float_layers"]) == ("int8", 0)
    assert cli("verify", plan).code == cli("info", plan).code == 0
    with yolort.Detector(plan) as detector:
        assert [len(result.detections) > 0 for result in detector.stream(folder)] == [True] * 8
    head_type = "FP32" if name == "another grid" else "FP16"
    assert f'"head0" data_type: TYPE_{head_type}' in triton_config(read_plan(plan).info)


def test_the_family_option_settles_it_and_is_in_the_rebuild_command(cli, tmp_path):
    path, plan = saved(files.v8(NAMES, offset=0.0), tmp_path), tmp_path / "e.plan"
    refused = cli("build", plan, "--model", path)
    assert refused.code != 0
    assert "--family" in refused.err
    assert cli("build", plan, "--model", path, "--family", "yolov6", "--backend", "cpu").code == 0
    info = read_plan(plan).info
    assert info.command.endswith(f"--model {path} --family yolov6")
    assert info.spec.postprocessing == FAMILIES["yolov6"].postprocessing
