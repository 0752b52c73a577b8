"""A plan gives what the whole file gives, from its input to its final output, or the file is refused."""

import json

import numpy as np
import onnx
import pytest
from models import onnx_files as files
from models.onnx_files import HEIGHT, ULTRALYTICS, WIDTH, Net, saved
from onnx import helper, numpy_helper

import yolort
from benchmarks.torch_peers import import_onnxruntime
from yolort import YolortError
from yolort.common.errors import VerificationError
from yolort.core import reference
from yolort.core.plan import read_plan, record_path
from yolort.core.preprocessing import GREY_WEIGHTS
from yolort.core.settings import Settings
from yolort.images import builtin_images
from yolort.models.onnx.importer import import_onnx
from yolort.verification.verify import verify

FRAME = np.random.default_rng(2).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)  # BGR
IMAGE = FRAME[..., ::-1].transpose(2, 0, 1)[None] / np.float32(255)


def in_onnx_runtime(model, image=IMAGE):
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: image})[0]


def built(model, folder, **options):
    yolort.build(plan := folder / "e.plan", saved(model, folder), backend="cpu", precision="fp32", **options)
    return plan


def assert_same_detections(plan, scores, labels, boxes):
    with yolort.Detector(plan) as detector:
        found = detector(FRAME)
    order = np.argsort(-scores)
    assert len(found) == len(order) > 5
    np.testing.assert_allclose(found.confidence, scores[order], atol=1e-4)
    np.testing.assert_array_equal(found.class_id, labels[order])
    np.testing.assert_allclose(found.xyxy, boxes[order].clip(0, (WIDTH, HEIGHT) * 2), atol=0.01)


def assert_same_scores(path, wanted, tolerance=1e-5):
    imported = import_onnx(path)
    assert imported.spec.heads[0].kind == "distances"
    _, scores = reference.decode(imported.reference(IMAGE[0], None), imported.spec, Settings(0.0))
    np.testing.assert_allclose(scores, wanted[0, 4:].T, atol=tolerance)


@pytest.mark.parametrize(
    "options",
    [{}, {"best_class": True}, {"agnostic": True}, {"before": lambda net, scores: net.Sqrt(scores)}],
    ids=["every class", "best class", "agnostic", "root of the scores"],
)
def test_a_plan_gives_the_detections_of_the_files_own_nms(options, tmp_path):
    rows = in_onnx_runtime(model := files.with_nms(**options))
    assert_same_detections(built(model, tmp_path), rows[:, 2], rows[:, 1], rows[:, 3:])


@pytest.mark.parametrize("agnostic", [False, True])
def test_an_end_to_end_file_says_how_many_classes_a_box_may_have(agnostic, tmp_path):
    own = import_onnx(saved(files.end_to_end(agnostic=agnostic), tmp_path)).spec.postprocessing
    assert (own.nms, own.multi_label) == (False, not agnostic)


def test_a_limit_on_the_number_of_boxes_is_left_to_max_det(tmp_path):
    assert import_onnx(saved(files.with_nms(agnostic=True, most=3), tmp_path)).spec.postprocessing.agnostic


@pytest.mark.parametrize(
    "after",
    [
        lambda net, rows: net.Pow(rows, [1, 1, 0.5, 1, 1, 1, 1]),
        lambda net, rows: net.Add(rows, [0, 0, 0, -2.0, -2, 2, 2]),
        lambda net, rows: net.Mul(rows, [1, 2.0, 1, 1, 1, 1, 1]),
        lambda net, rows: net.Compress(rows, net.Less(net.Gather(rows, 1, axis=1), 1.5), axis=0),
    ],
    ids=["scores", "boxes", "classes", "a class is dropped"],
)
def test_a_change_after_the_nms_is_refused(after, tmp_path):
    with pytest.raises(YolortError, match=r"changes or chooses them.*without its NMS"):
        import_onnx(saved(files.with_nms(after=after), tmp_path))


def test_columns_that_are_neither_scores_nor_landmarks_are_named_as_the_cause(tmp_path):
    with pytest.raises(YolortError, match="gives decoded boxes, but the columns after them"):
        import_onnx(saved(files.v8(offset=0.0, extra=5), tmp_path))


@pytest.mark.parametrize(
    ("make", "stated", "white"),
    [
        (lambda: files.v8(net=Net(gain=1 / 255)), "bgr,0-255", 255),
        (lambda: files.v8(net=Net(gain=255)), None, None),
        (lambda: files.yolox(gain=1.5), "rgb,0-1", 1),
    ],
)
def test_an_input_that_is_not_the_familys_must_be_stated(make, stated, white, tmp_path, caplog):
    with pytest.raises(YolortError, match="--input"):
        import_onnx(path := saved(make(), tmp_path))
    if stated:
        assert import_onnx(path, input=stated).spec.preprocessing.white == white
        assert "contradict" not in caplog.text


def test_the_input_option_reaches_the_plan_and_its_rebuild_command(cli, tmp_path):
    path, plan = saved(files.v8(net=Net(gain=1 / 4)), tmp_path), tmp_path / "e.plan"
    stated = "bgr,0-255,mean=104:117:123,std=58"
    outcome = cli("build", plan, "--model", path, "--input", stated, "--backend", "cpu", "--precision", "fp32")
    info = read_plan(plan).info
    how = info.spec.preprocessing
    assert (how.color, how.white, how.mean, how.std) == ("bgr", 255, (104, 117, 123), (58, 58, 58))
    assert f"--input {stated}" in info.command
    said = " ".join(outcome.err.split())
    assert "Also compared: yolort's decode with the file's" in said
    assert "Assumed: the colour order and normalisation of the input bgr,0-255" in said


@pytest.mark.parametrize("stated", ["rgb", "0-1", "rgb,0-2", "rgb,0-1,mean=1:2", "rgb,0-1,std=0", "rgb,0-1,mean=a"])
def test_an_input_that_is_not_understood_gets_an_example(stated, tmp_path):
    with pytest.raises(YolortError, match=r"not understood.*bgr,0-255"):
        import_onnx(tmp_path / "unread.onnx", input=stated)


def test_a_contradicted_family_is_obeyed_and_reported(tmp_path, caplog):
    plan = built(files.v8(), tmp_path, family="yolox")
    assert read_plan(plan).info.spec.preprocessing.white == 255
    assert "--family yolox is obeyed, but the images contradict it" in caplog.text
    assert "WHICH THE IMAGES CONTRADICT" in verify(plan)["assumed"][0]


@pytest.mark.slow
def test_a_published_model_shows_its_colour_order_and_normalisation(data, tmp_path, caplog):
    model = onnx.load(path := data / "models/onnx/yolov8n_640_float.onnx")
    import_onnx(path, family="yolox-legacy")
    assert "the images contradict it" in caplog.text
    first = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == first)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights)[:, ::-1].copy(), first))
    with pytest.raises(YolortError, match=r"bgr,0-1 finds their objects best.*--input"):
        import_onnx(saved(model, tmp_path))


def resizing(model, sides):
    model.graph.initializer.append(numpy_helper.from_array(np.array([1, 3, HEIGHT, WIDTH]), "inner"))
    model.graph.node.insert(0, helper.make_node("Resize", ["any", "", "", "inner"], ["images"], mode="linear"))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("any", onnx.TensorProto.FLOAT, [1, 3, *sides]))
    return model


@pytest.mark.parametrize("sides", [("height", "width"), (300, 200)])
def test_a_file_that_resizes_its_input_is_built_at_its_inner_size_and_stretches(sides, tmp_path):
    model = files.v8(ULTRALYTICS | {"imgsz": ""})
    wanted = in_onnx_runtime(model)
    spec = import_onnx(path := saved(resizing(model, sides), tmp_path)).spec
    assert (spec.size, spec.resize) == ((WIDTH, HEIGHT), "stretch")
    assert_same_scores(path, wanted)


def test_a_static_file_that_scales_its_boxes_back_keeps_its_outer_size(tmp_path):
    boxes, scores = files.anchor_free(net := Net())
    model = net.model({"output0": net.Concat(net.Mul(boxes, 2.0), scores, axis=1)}, ULTRALYTICS)
    spec = read_plan(built(resizing(model, (2 * HEIGHT, 2 * WIDTH)), tmp_path)).info.spec
    assert (spec.size, spec.resize) == ((2 * WIDTH, 2 * HEIGHT), "stretch")


def test_a_grey_model_gets_the_frame_in_grey(tmp_path):
    model = files.v8(net=Net(channels=1))
    grey = np.tensordot(np.float32(GREY_WEIGHTS), IMAGE[0], 1)[None, None]
    scores = in_onnx_runtime(model, grey)[0, 4:].max(0)
    with yolort.Detector(built(model, tmp_path)) as detector:
        found = detector(FRAME, conf=0.0, iou=1.0)
    np.testing.assert_allclose(found.confidence, np.sort(scores)[::-1], atol=1e-4)


def rectified(net, x):
    net.channels[x] = 16
    return net.Add(net.Relu(net.conv(x, 16)), net.Clip(net.conv(x, 16, gain=9), 0.0, 6.0))


@pytest.mark.parametrize("block", [rectified, files.attention])
def test_onnx_runtimes_fusions_are_undone(block, tmp_path):
    runtime, model = import_onnxruntime(), files.v8(net=Net(block=block))
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "fused.onnx")
    runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert {"FusedConv", "FusedMatMul"} & {node.op_type for node in onnx.load(path).graph.node}
    assert_same_scores(path, in_onnx_runtime(model))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_statically_quantised_file_runs_on_its_weights(form, per_channel, tmp_path):
    import_onnxruntime()
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        left = iter([{"images": IMAGE}])

        def get_next(self):
            return next(self.left, None)

    model = onnx.shape_inference.infer_shapes(files.v8(net=Net(block=rectified)))
    types = {"activation_type": quantization.QuantType.QUInt8, "quant_format": quantization.QuantFormat[form]}
    path = tmp_path / "int8.onnx"
    quantization.quantize_static(saved(model, tmp_path), path, Images(), per_channel=per_channel, **types)
    assert "Relu" not in {node.op_type for node in onnx.load(path).graph.node}
    assert_same_scores(path, in_onnx_runtime(model), tolerance=0.05)


@pytest.mark.parametrize(("gain", "bins"), [(255, 16), (1, 1)], ids=["clipped to the same corners", "denormal"])
def test_a_pose_model_whose_scores_tie_is_built(gain, bins, tmp_path):
    model = files.v8(net=Net(gain=gain), classes=1, extra=6, bins=bins)
    for tensor in model.graph.initializer:
        if tuple(tensor.dims) in ((1, 32, 1, 1), (1, 16, 1, 1)) and numpy_helper.to_array(tensor).max() != 15:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1000), tensor.name))
    with yolort.Detector(built(model, tmp_path, input="rgb,0-1")) as detector:
        assert np.count_nonzero(detector(builtin_images()[0], iou=0.45).confidence == 1) > 1


def test_a_plan_that_was_not_verified_is_checked_when_it_is_opened(tmp_path, caplog):
    plan = built(files.v8(), tmp_path)
    record = json.loads(record_path(plan).read_text())
    for box in record["reference"]["astronaut.jpg"]["boxes"]:
        box[2] /= 2
    record_path(plan).write_text(json.dumps(record))
    yolort.Detector(plan).close()
    record_path(plan).write_text(json.dumps(record | {"verification": None}))
    with pytest.raises(VerificationError, match=r"e\.plan: .*differs from its model"):
        yolort.Detector(plan)
