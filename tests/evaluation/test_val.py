"""`yolort val` through real plans."""

import json
import shutil

import pytest
from PIL import Image
from support import datasets

from yolort import Detector
from yolort.compiler.build import build
from yolort.evaluation.evaluate import evaluate
from yolort.images import builtin_images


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


@pytest.mark.slow
def test_the_command_matches_the_reference_figures(cli, data, plan):
    result = json.loads(cli("val", plan, data / "coco-val", "--json", "-").out)
    assert (result["ap"], result["ap50"]) == pytest.approx((0.142, 0.295), abs=0.005)
    assert (result["images"], result["boxes"], result["unknown_classes"]) == (206, 1765, [])
    assert result["voc12"] == pytest.approx(result["ap50"], abs=0.01)


@pytest.mark.slow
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


def test_precision_and_recall_are_of_the_boxes_that_the_detector_gives(tiny_plan, tmp_path):
    """The labels are what this detector finds, and its NMS is not the one that AP is measured with."""
    datasets.picture(tmp_path / "a.png", (64, 64))
    with Detector(tiny_plan, conf=0.01, iou=0.1, multi_label=False) as detector:
        found = detector(tmp_path / "a.png")
        centres, sides = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 128, (found.xyxy[:, 2:] - found.xyxy[:, :2]) / 64
        rows = zip(found.class_id, *centres.T, *sides.T, strict=True)
        datasets.write(tmp_path / "a.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))
        datasets.write(tmp_path / "classes.txt", "ant\nbee\ncat\n")
        report = evaluate(detector, tmp_path, conf=0.01)
        assert (report["best_precision"], report["best_recall"]) == (1, 1)
        assert report["recall"] == pytest.approx(len(detector(tmp_path / "a.png", conf=0.25)) / len(found))


def test_plots_and_results(cli, tiny_plan, tmp_path):
    datasets.labelled(tmp_path / "set/007.jpg", "1 .5 .5 .2 .2")
    datasets.write(tmp_path / "set/classes.txt", "yeti\ncat\n")
    datasets.write(tmp_path / "results.json", "[]\n")
    outcome = cli(
        "val", tiny_plan, tmp_path / "set", "--plots", tmp_path / "plots", "--results", tmp_path / "results.json"
    )
    assert outcome.out.split()[6:11] == ["precision", "recall", "best_conf", "precision", "recall"]
    assert [min(Image.open(path).size) > 400 for path in (tmp_path / "plots").iterdir()] == [True] * 4
    results = json.loads((tmp_path / "results.json").read_text())
    assert {(entry["image_id"], entry["category_id"]) for entry in results} == {(7, 1)}


def test_outputs_never_replace_the_dataset(cli, tiny_plan, tmp_path):
    datasets.picture(tmp_path / "f1.png")
    labels = datasets.coco_file(tmp_path / "labels.json", ["f1.png"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "is not a file of COCO results" in cli("val", tiny_plan, tmp_path, "--results", labels).err
    assert "is part of the dataset" in cli("val", tiny_plan, labels, "--plots", tmp_path).err
    assert "is a file" in cli("val", tiny_plan, tmp_path, "--plots", labels).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_tiles_find_what_shrinking_loses(cli, plan, tmp_path):
    canvas = Image.new("RGB", (2600, 320))
    canvas.paste(Image.open(builtin_images()[0]).resize((130, 130)), (1200, 100))
    canvas.save(tmp_path / "wide.jpg")
    datasets.write(tmp_path / "wide.txt", f"0 {1245 / 2600} {168 / 320} {90 / 2600} {122 / 320}")
    datasets.write(tmp_path / "classes.txt", "person\n")
    whole, tiled = (cli("val", plan, tmp_path, "--json", "-", *option) for option in ([], ["--tile"]))
    assert [json.loads(outcome.out)["recall"] for outcome in (whole, tiled)] == [0, 1]
    assert [outcome.err.count("--tile") for outcome in (whole, tiled)] == [1, 0]
