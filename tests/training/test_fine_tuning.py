"""Training an imported detector, and the ways out of it."""

import numpy as np
import pytest
import torch
from models import onnx_files as files
from models.onnx_files import HEIGHT, WIDTH, Net, saved
from support.models import assert_same_boxes

import yolort
from benchmarks.torch_peers import import_onnxruntime
from yolort import YolortError
from yolort.common.runs import BEST, LAST
from yolort.core.frame import as_frame
from yolort.core.reference import preprocess
from yolort.evaluation.evaluate import evaluate
from yolort.images import builtin_images, read_rgb
from yolort.models.checkpoint import save_checkpoint
from yolort.models.fine_tuning import with_classes
from yolort.models.onnx.importer import import_onnx
from yolort.training.detection import _as_input

FILES = {
    "v8": files.v8,
    "11": lambda: files.v8(net=Net(block=files.attention, opset=20)),
    "26": files.end_to_end,
    "v5": files.v5,
    "yolox": files.yolox,
}
RGB = read_rgb(builtin_images()[0])[100 : 100 + HEIGHT, 150 : 150 + WIDTH].copy()


def boxes_of(model, folder):
    yolort.build(folder / "e.plan", model, backend="cpu", precision="fp32")
    with yolort.Detector(folder / "e.plan", conf=0.05, max_det=20) as detector:
        return detector(RGB, color="rgb")


@pytest.mark.parametrize("name", FILES)
def test_the_module_gives_the_files_heads_from_the_input_that_training_makes(name, tmp_path):
    path = saved(FILES[name](), tmp_path)
    model, source = yolort.load_model(path), import_onnx(path)
    spec = source.spec
    image = preprocess(as_frame(RGB, "rgb"), spec.size, spec.resize, spec.preprocessing)[0]
    with torch.no_grad():
        heads = model(_as_input(torch.from_numpy(RGB)[None], model.spec))
    for head, wanted in zip(heads, source.reference(image, None), strict=True):
        np.testing.assert_allclose(head[0], wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["v8", "v5"])
def test_shared_classes_keep_their_weights_and_boxes_are_untouched(name, tmp_path):
    model = yolort.load_model(saved(FILES[name](), tmp_path))
    changed = with_classes(model, ["Cat", "dog", "ant", "eel"])
    images = torch.rand(1, 3, HEIGHT, WIDTH)
    first = model.spec.heads[0].first_class
    with torch.no_grad():
        old, new = (one(images)[0][0].unflatten(0, (len(one.spec.heads[0].anchors), -1)) for one in (model, changed))
    torch.testing.assert_close(new[:, :first], old[:, :first])
    torch.testing.assert_close(new[:, [first, first + 2]], old[:, [first + 2, first]])
    assert new[:, first + 1].sigmoid().max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_runs_checkpoint_stands_alone(name, shapes, tmp_path, cli):
    path = saved(FILES[name](), tmp_path)
    run = yolort.train(shapes, path, epochs=2, size="96x64", frozen_stride=0)
    first, trained = (next(yolort.load_model(one).parameters()) for one in (path, run))
    assert 0 < (trained - first).norm() < first.norm() / 10
    path.unlink()
    record = yolort.build(tmp_path / "e.plan", run, backend="cpu")
    assert record["verification"]["executor"].startswith("yolort")
    assert evaluate(tmp_path / "e.plan", shapes, loss="default")["loss"] > 0
    assert cli("train", shapes, "--model", run.folder / LAST, "--epochs", 1).code == 0


@pytest.mark.parametrize("name", FILES)
def test_an_export_gives_the_same_boxes(name, tmp_path, cli):
    path = saved(FILES[name](), tmp_path)
    wanted = boxes_of(path, tmp_path)
    save_checkpoint(yolort.load_model(path), tmp_path / "m.safetensors")
    assert cli("export", tmp_path / "tuned.onnx", "--model", tmp_path / "m.safetensors").code == 0
    session = import_onnxruntime().InferenceSession(tmp_path / "tuned.onnx", providers=["CPUExecutionProvider"])
    assert session.get_outputs()[0].shape[0] == 1  # or ultralytics feeds it other sizes
    table = session.run(None, {"images": (RGB.transpose(2, 0, 1)[None] / 255).astype(np.float32)})[0][0]
    scores = table[:, 4] if name == "26" else table[4:].ravel()
    assert abs(wanted.confidence[:, None] - scores).min(1).max() < 1e-4
    again = boxes_of(tmp_path / "tuned.onnx", tmp_path)
    assert_same_boxes(again[:1], (wanted.xyxy[:1], wanted.confidence[:1], wanted.class_id[:1]), least=1)


def test_a_rate_of_zero_changes_no_weight(shapes, tmp_path):
    path = saved(files.v8(), tmp_path)
    run = yolort.train(shapes, path, epochs=1, lr=0, size="96x64")
    trained = yolort.load_model(run)
    torch.testing.assert_close(
        trained.state_dict(), with_classes(yolort.load_model(path), trained.spec.names).state_dict()
    )


@pytest.mark.slow
def test_a_run_that_diverges_says_so_and_keeps_a_checkpoint(shapes, tmp_path):
    with pytest.raises(YolortError, match=r"diverged.*last good checkpoint") as raised:
        yolort.train(shapes, saved(files.v8(), tmp_path), out="run", epochs=30, lr=1, warm_up=0, frozen_stride=0)
    kept = tmp_path / "run" / (BEST if BEST in str(raised.value) else LAST)
    assert all(tensor.isfinite().all() for tensor in yolort.load_model(kept).state_dict().values())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: files.v8(offset=0.0), "no kind that yolort has a loss for"),
        (lambda: files.v8(net=Net(block=lambda net, x: net.Sin(x))), "Sin"),
    ],
)
def test_a_graph_that_cannot_be_trained_is_refused_by_name(make, reason, shapes, tmp_path):
    with pytest.raises(YolortError, match=f"model.onnx.*{reason}"):
        yolort.train(shapes, saved(make(), tmp_path), epochs=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n_640_float", "yolox_nano"])
def test_a_trained_model_learns_new_classes_in_a_few_steps(name, data):
    run = yolort.train(data / "bccd", data / f"models/onnx/{name}.onnx", epochs=3, size="256x192")
    assert run.scores["ap50"] > 0.5
