"""Class trees, and images that have a class but no box."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.training import TREE, joint, scene, write_class_folders
from yolort.common.errors import YolortError
from yolort.demo.scenes import NAMES
from yolort.models.load import load_model
from yolort.training.detection import Detection
from yolort.training.loader import Loader
from yolort.training.recipe import DetectionRecipe
from yolort.training.start import start
from yolort.training.train import train
from yolort.training.training_data import gather, on_tree
from yolort.training.world import World

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree.txt").write_text(TREE)
    return tmp_path / "tree.txt"


@pytest.fixture
def triangles(tmp_path):
    return write_class_folders(tmp_path / "classes", ["Triangle"], 4, lambda random, _: scene(random, [2]), 0)


def test_a_class_with_no_boxes_is_detected_by_name(cfgs, tmp_path):
    settings = {"size": "160x128", "lr": 0.01, "multi_scale": False, "precision": "fp32", "device": "cpu"}
    results = joint(tmp_path, cfgs["region"], images=120, epochs=25, **settings)
    assert results["joint"]["triangle"] > results["control"]["triangle"] + 0.3
    assert results["joint"]["named"] > results["control"]["named"] + 0.3
    assert min(results["joint"]["disc"], results["joint"]["square"]) > 0.7


@pytest.mark.parametrize(("ratio", "counts"), [(0, [0, 0, 0, 0]), (0.125, [0, 1, 0, 1]), (4, [16] * 4)])
def test_batches_mix_at_the_ratio(shapes, cfgs, tree, triangles, ratio, counts):
    training_data = on_tree(gather(shapes, True, 0), tree, None, triangles)
    model, recipe, _ = start(cfgs["region"], None, None, training_data, DetectionRecipe(class_ratio=ratio), CPU)
    loader = Loader(Detection(model, training_data, recipe).batch, 48, recipe, World(CPU), 0)
    for step, count in enumerate(counts):
        pixels, truths = loader.take(step, 0)
        assert len(pixels) == 4 + count
        assert (truths[:4, :, 3][truths[:4, :, 0] >= 0] > 0).all()
        assert truths[4:, 0, [0, 3, 4]].tolist() == [[model.spec.names.index("triangle"), -1, -1]] * count


def test_the_command_keeps_the_tree_and_resumes_only_with_the_same_images(cli, shapes, cfgs, tree, triangles, caplog):
    command = "train", shapes, "--out", "run", "--tree", tree
    assert cli(*command, "--class-images", triangles, "--model", cfgs["region"], "--epochs", 1).code == 0
    spec = load_model("run").spec
    assert [spec.names[k] for k in spec.tree.ancestors(spec.names.index("square"))] == ["polygon", "shape"]
    assert json.loads(Path("run/dataset.json").read_text())["class_only"]["images"] == 4
    assert "not those of the run" in cli(*command, "--resume").err
    assert cli(*command, "--resume", "--class-images", triangles).code == 0
    assert load_model(train(shapes, "run", epochs=1)).spec.tree is None
    assert "Pass --tree" in caplog.text


def test_darknets_tree_names_and_map(data, shapes, tmp_path):
    folder = data / "darknet-cfg"
    training_data = on_tree(gather(data / "coco-val", True, 0), folder / "9k.tree", folder / "coco9k.map", None)
    counts = dict(zip(training_data.train.boxes_per_class(), training_data.train.names, strict=True))
    assert (len(training_data.train.names), counts[max(counts)]) == (9418, "person")
    with pytest.raises(YolortError, match=f"80 lines for the dataset's {len(NAMES)} classes"):
        on_tree(gather(shapes, True, 0), folder / "9k.tree", folder / "coco9k.map", None)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("shape\n  disc\n  square\n", "region", "'triangle' is not in"),
        ("disc -1\nsquare -1\ntriangle -1\ndisc 0\n", "region", r"'disc' names the classes \[0, 3\]"),
        (TREE, "yolo", "Use a YOLOv2 model"),
    ],
)
def test_mistakes_are_named(shapes, cfgs, tree, text, kind, message):
    tree.write_text(text)
    with pytest.raises(YolortError, match=message):
        train(shapes, cfgs[kind], tree=tree, epochs=1)
