"""`yolort val` through real plans."""

import json
import shutil

import pytest
from support import datasets

from yolort.compiler.build import build
from yolort.evaluation.evaluate import evaluate

pytest.importorskip("pycocotools")


@pytest.fixture(scope="module")
def plan_of(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")

    def built(cfg, weights):
        if not (plan := folder / f"{cfg.replace('/', '-')}.plan").exists():
            build(plan, data / "models" / cfg, data / "models" / weights, backend="cpu", precision="fp32")
        return plan

    return built


@pytest.fixture(scope="module")
def plan(plan_of):
    return plan_of("yolo-fastest/yolo-fastest-1.1.cfg", "yolo-fastest/yolo-fastest-1.1.weights")


def test_the_command_matches_the_reference_figures(cli, data, plan):
    result = json.loads(cli("val", plan, data / "coco-val", "--json", "-").out)
    assert (result["ap"], result["ap50"]) == pytest.approx((0.142, 0.295), abs=0.005)
    assert (result["images"], result["boxes"], result["unknown_classes"]) == (206, 1765, [])
    assert result["voc12"] == pytest.approx(result["ap50"], abs=0.01)


def test_a_region_model_matches_them_too(data, plan_of):
    plan = plan_of("yolo-lite/trial6.cfg", "yolo-lite/trial6_653550.weights")
    result = evaluate(plan, data / "coco-val/annotations/instances_val2017.json")
    assert (result["ap"], result["ap50"]) == pytest.approx((0.042, 0.128), abs=0.005)


def test_the_loss_finds_a_wrong_label(cli, data, plan, tmp_path):
    (tmp_path / "classes.txt").write_text("airplane\nbird\n")
    for name, class_id in (("right", "0"), ("wrong", "1")):
        shutil.copy(data / "yolo-mark/data/img/air1.jpg", tmp_path / f"{name}.jpg")
        (tmp_path / f"{name}.txt").write_text(class_id + (data / "yolo-mark/data/img/air1.txt").read_text()[1:])
    outcome = cli("val", plan, tmp_path, "--loss", "--json", tmp_path / "report.json")
    worst, best = json.loads((tmp_path / "report.json").read_text())["loss_by_image"]
    assert (worst["image"], worst["box"]) == (str(tmp_path / "wrong.jpg"), best["box"])
    assert worst["class"] > 2 * best["class"]
    assert outcome.out.index("wrong.jpg") < outcome.out.index("right.jpg")


def test_mistakes_are_named(cli, data, plan):
    assert "Choose from: test, train, trainval, val" in cli("val", plan, data / "bccd", "--split", "dev").err
    assert "is one of the model's" in cli("val", plan, data / "bccd").err


def test_val_has_the_detectors_cap_and_says_when_it_may_cost_recall(cli, tiny_plan, tmp_path):
    datasets.coco(tmp_path)
    assert json.loads(cli("val", tiny_plan, tmp_path, "--json", "-").out)["truncated_images"] == 0
    outcome = cli("val", tiny_plan, tmp_path, "--max-det", 1, "--json", "-")
    assert json.loads(outcome.out)["truncated_images"] > 0
    assert "reached the cap of 1 detections" in outcome.err
