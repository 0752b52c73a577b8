"""A classifier, its fine-tuning at high resolution, and a detector on its backbone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.training import narrow, scene, stages, write_class_folders
from yolort.demo.scenes import NAMES
from yolort.evaluation.evaluate import evaluate
from yolort.images import write_image
from yolort.models.darknet.weights import write_weights
from yolort.models.load import load_model, start_model

pytestmark = pytest.mark.slow


@pytest.fixture
def classes(tmp_path):
    return write_class_folders(tmp_path / "classes", NAMES, 7, scene, 0)


def test_a_pretrained_backbone_beats_a_random_one_in_the_same_steps(cfgs, tmp_path):
    backbone = cfgs["region"].read_text().rpartition("[convolutional]")[0]
    (classifier := tmp_path / "classifier.cfg").write_text(
        backbone + "[avgpool]\n[connected]\nactivation=linear\n[softmax]\n"
    )
    results = stages(
        tmp_path,
        (classifier, cfgs["region"]),
        (96, 192, "192x160"),
        (14, 3, 6),
        each=40,
        batch=8,
        lr=0.004,
        device="cpu",
        precision="fp32",
    )
    assert results["high"]["top5"] > 0.6  # chance is 5 in 12
    assert results["pretrained"]["ap50"] > 1.4 * results["control"]["ap50"]


@pytest.mark.parametrize(("classifier", "detector"), [("darknet19", "yolov2"), ("darknet53", "yolov3")])
def test_the_three_commands(cli, classes, shapes, tmp_path, classifier, detector):
    common = "--epochs", 1, "--device", "cpu", "--precision", "fp32"
    cli("train", classes, "--model", narrow(tmp_path, classifier, 32), "--size", 32, "--out", "low", *common)
    high = json.loads(
        cli("train", classes, "--model", "low", "--size", 64, "--out", "high", *common, "--json", "-").out
    )
    assert (load_model("low").spec.size, load_model("high").spec.size) == ((32, 32), (64, 64))
    again = json.loads(cli("val", high["best"], classes, "--split", "held-out", "--json", "-").out)
    assert (again["top1"], again["top5"]) == (high["top1"], 1)
    assert "is a classifier" in cli("build", "engine.plan", "--model", "high").err
    model = "--model", narrow(tmp_path, detector, 32), "--weights", high["best"]
    assert cli("train", shapes, *model, "--size", 64, "--freeze", 1, "--out", "detector", *common).code == 0
    backbone = load_model("high").network.backbone_parameters()
    assert all(map(torch.equal, backbone, load_model("detector").network.backbone_parameters()))
    assert "AP50" in cli("val", "detector/best.safetensors", shapes).out


def test_top_scores_of_darknet_weights_worked_out_on_paper(tmp_path):
    """The model ranks the classes f, e, d, c, b, a whatever it sees."""
    (cfg := tmp_path / "fixed.cfg").write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n[connected]\noutput=6\nactivation=linear\n[softmax]\n"
    )
    Path("fixed.names").write_text("\n".join("abcdef"))
    network = start_model(cfg, None, "abcdef", None).network.requires_grad_(False)
    network.head_convolutions()[0].weight.zero_()
    network.head_convolutions()[0].bias.copy_(torch.arange(6))
    write_weights(network, "fixed.weights")
    for name in "abcf":
        write_image(tmp_path / "set" / name / "1.jpg", np.zeros((8, 8, 3), np.uint8))
    result = evaluate(cfg, tmp_path / "set", device="cpu")
    assert (result["top1"], result["top5"], result["images"]) == (0.25, 0.75, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--set", "mosaic=1"), "for detectors"),
        (("--loss", "yolo"), "no setting 'loss'"),
        (("--tree", "t"), "classifier"),
    ],
)
def test_a_detectors_settings_are_refused(cli, classes, options, message):
    assert message in cli("train", classes, "--model", "darknet19", *options).err
