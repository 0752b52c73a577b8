import json
import shutil
from dataclasses import replace

import onnx
import pytest
import torch
from PIL import Image

import yolort
from yolort import YolortError, ops
from yolort.compiler.accuracy_check import AccuracyCheck
from yolort.core.installation import is_installed
from yolort.core.plan import read_plan
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.quantiser import QuantisationConfig, Quantiser
from yolort.images import builtin_images
from yolort.models.to_onnx import to_onnx

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for index in range(24):
        picture = Image.open(builtin_images()[index % 3])
        picture.crop((5 * index, 3 * index, *picture.size)).resize((96, 96)).save(folder / f"{index}.png")
    return folder


def int8(plan, model, pictures, **options):
    return yolort.build(plan, model, **{"backend": "cpu"} | options, precision="int8", calibration=pictures)["int8"]


def quantised_layers(plan):
    graph = onnx.load_model_from_string(read_plan(plan).payload).graph
    snapped = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return [set(node.input[:2]) <= snapped for node in graph.node if node.op_type == "Conv"]


@pytest.mark.parametrize("scheme", [QuantisationConfig(False, 63), QuantisationConfig(True, 127)])
def test_the_graph_is_valid_and_close_to_the_model(scheme, tiny_files):
    model, images = yolort.load_model(tiny_files[0]), ops.preprocess(builtin_images(), 64)[0]
    quantiser = Quantiser(to_onnx(model), scheme)
    quantiser.calibrate([images])
    onnx.checker.check_model(graph := quantiser.quantised(quantiser.layers), full_check=True)
    for found, wanted in zip(TorchInterpreter(graph, "cpu").run(images), model(images), strict=True):
        assert 1e-4 < (found - wanted).norm() / wanted.norm() < 0.05


def test_a_loose_budget_quantises_every_layer(cli, tiny_files, pictures, tmp_path):
    options = "--backend cpu --precision int8 --budget 50 --json -".split()
    outcome = cli("build", tmp_path / "e.plan", "--model", tiny_files[0], "--calibration", pictures, *options)
    record = json.loads(outcome.out)["int8"]
    assert (record["metric"], record["range_images"], record["held_back_images"]) == (
        "agreement with the float model",
        6,
        18,
    )
    assert quantised_layers(tmp_path / "e.plan") == [True] * 5
    before_the_search, _, after = outcome.err.partition("layers in float loses")
    assert "With every layer quantised, int8" in before_the_search
    assert ("no faster" in after) == (record["speed_up"] < 1.1)
    assert cli("verify", tmp_path / "e.plan").code == 0


def test_a_sensitive_layer_stays_in_float(tiny_files, pictures, tmp_path):
    """One channel of the second layer is made 300 times larger and the third's weights undo it, which int8 cannot."""
    model = yolort.load_model(tiny_files[0])
    first, second = [layer for layer in model.modules() if hasattr(layer, "conv")][:2]
    with torch.no_grad():
        first.norm.weight[0] *= 300
        first.norm.bias[0] *= 300
        second.conv.weight[:, 0] /= 300
    record = int8(tmp_path / "e.plan", model, pictures, budget=15)
    assert quantised_layers(tmp_path / "e.plan") == [True, False, True, True, True]
    assert record["float"] - record["int8"] <= 15


class Lopsided(torch.nn.Conv2d):
    """Red is scaled up so far that int8 keeps nothing of green and blue, which are all that the weights read."""

    def forward(self, images):
        return super().forward(images * torch.tensor([1e4, 1, 1])[:, None, None])


def test_a_budget_that_cannot_be_met_writes_nothing(pictures, tmp_path):
    torch.manual_seed(0)
    network = Lopsided(3, 7, 8, 8)
    network.weight.data *= torch.tensor([0, 8, 8])[:, None, None]
    model = yolort.Model(network, yolort.Spec((32, 32), [yolort.Head("yolo", [(8, 8)])], ["a", "b"]))
    with pytest.raises(YolortError, match="cannot stay within 1 points"):
        int8(tmp_path / "e.plan", model, pictures)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("budget", [-1, float("nan")])
def test_a_budget_that_is_none(budget, tiny_files, pictures, tmp_path):
    with pytest.raises(YolortError, match="budget is"):
        int8(tmp_path / "e.plan", tiny_files[0], pictures, budget=budget)


def test_too_few_images(tiny_files, tmp_path):
    with pytest.raises(YolortError, match="has 3 images"):
        int8(tmp_path / "e.plan", tiny_files[0], builtin_images()[0].parent)


def test_labels_give_ap_and_ap50_on_images_that_chose_nothing(data, cli, tmp_path):
    cfg, weights = next((data / "models/yolo-lite").glob("*.cfg")), next((data / "models/yolo-lite").glob("*.weights"))
    record = int8(tmp_path / "e.plan", yolort.load_model(cfg, weights), data / "coco-val")
    assert [record[f"{part}_images"] for part in ("range", "held_back", "unseen")] == [51, 155, 77]
    assert record["int8"] >= record["float"] - 1 > 10
    assert record["int8_ap"] >= record["float_ap"] - 1 > 2
    assert record["unseen"]["float"] not in (0, record["float"])
    assert "the 77 that chose neither ranges nor layers" in cli("info", tmp_path / "e.plan").out


def test_boxes_that_drift_cost_ap_and_are_refused_though_ap50_holds(tiny_files, pictures, tmp_path, monkeypatch):
    real, scores = AccuracyCheck.score_choosing, []

    def with_wider_boxes(check, detect):
        def wider(frame):
            xyxy = (found := detect(frame)).xyxy
            return replace(found, xyxy=xyxy + (xyxy[:, 2:3] - xyxy[:, :1]) * [0, 0, 0.3, 0])

        scores.append(real(check, wider))
        return scores[-1]

    monkeypatch.setattr(AccuracyCheck, "score_choosing", with_wider_boxes)
    with pytest.raises(YolortError, match="within 20 points of both AP and AP50"):
        int8(tmp_path / "e.plan", tiny_files[0], pictures, budget=20)
    assert scores[-1]["choosing"]["ap50"] > 80


def test_a_bad_label_line_is_not_taken_for_no_labels(tiny_files, pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "data")
    (folder / "0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (folder / "1.txt").write_text("0 0.5 half 0.2 0.2\n")
    with pytest.raises(YolortError, match=r"1\.txt:1"):
        int8(tmp_path / "e.plan", tiny_files[0], folder)


@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="tensorrt_rtx is not installed")
def test_tensorrt_builds_the_quantised_graph(tiny_files, pictures, tmp_path):
    record = int8(tmp_path / "e.plan", tiny_files[0], pictures, backend="tensorrt-rtx", budget=50)
    assert (read_plan(tmp_path / "e.plan").info.precision, record["float_layers"]) == ("int8", 0)
