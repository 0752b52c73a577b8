"""Every COCO figure of a report, beside what pycocotools makes of the same boxes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import datasets

from yolort import Detections, evaluate
from yolort.data.split import Sample, Split
from yolort.evaluation.scores import score
from yolort.metrics.average_precision import average_precision
from yolort.metrics.classes import match_classes


def assert_same_figures(report, document, results, max_det=100, by_size=True):
    from pycocotools.coco import COCO  # here, so that the GPU tests can be collected on a machine without it
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = document | {"info": {}}
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.params.maxDets = [max_det]
    scorer.evaluate()
    scorer.accumulate()

    def mean(values):
        return values[values > -1].mean() if (values > -1).any() else None

    precision = scorer.eval["precision"][..., 0]  # [IoU threshold, recall, class, area range]
    wanted = {"ap": mean(precision[..., 0]), "ap50": mean(precision[0, ..., 0]), "ap75": mean(precision[5, ..., 0])}
    if by_size:
        wanted |= {f"ap_{name}": mean(precision[..., at]) for at, name in enumerate(("small", "medium", "large"), 1)}
    assert 0 < report["ap"] < report["ap50"] < 1
    assert {name: report[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    by_class = [mean(precision[:, :, k, 0]) for k in range(precision.shape[2])]
    own = sorted(entry["ap"] for entry in report["classes"])
    assert own == pytest.approx(sorted(ap for ap in by_class if ap is not None), abs=1e-6)


def entries(image, xyxy, **columns):
    columns["bbox"] = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


@pytest.mark.parametrize(("objects", "detections"), [(4, 16), (12, 40), (12, 400), (260, 300)])
@pytest.mark.parametrize("seed", range(2))
def test_random_boxes(objects, detections, seed):
    """Boxes on a coarse grid overlap, tie and lie on the limits of the sizes. Some are difficult or crowds."""
    random = np.random.default_rng(seed)

    def boxes(count):
        corner = random.integers(0, 4, (count, 2))
        return np.hstack([corner, corner + random.integers(4, 8, (count, 2))]) * random.choice([8.0, 16], (count, 1))

    samples, found, annotations, results = [], [], [], []
    for image, (count, guessed) in enumerate([(objects, detections), (0, 5), (objects, 0), (objects, detections)]):
        xyxy, class_id, (difficult, crowd) = boxes(count), random.integers(0, 2, count), random.random((2, count)) < 0.1
        area = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
        samples.append(Sample(Path("a.jpg"), (200, 200), xyxy, class_id, difficult, crowd, area))
        found.append(one := Detections(boxes(guessed), random.random(guessed).round(1), random.integers(0, 3, guessed)))
        # pycocotools ignores a box whose area is out of range, which is just what "difficult" asks for.
        annotations += entries(image, xyxy, category_id=class_id, area=np.where(difficult, -1, area), iscrowd=crowd)
        results += entries(image, one.xyxy, category_id=one.class_id, score=one.confidence)
    document = {
        "images": [{"id": image} for image in range(len(samples))],
        "categories": [{"id": k} for k in range(3)],
        "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
    }
    names = "cat", "dog", "elk"
    report = score(match_classes(names, Split("val", names, samples, [])), found)
    assert_same_figures(report, document, results, 100 if objects < 100 else detections)
    assert average_precision(samples, found).items() <= report.items()


def test_results_have_the_datasets_own_ids(data, fastest_plan, tmp_path):
    """The ids follow neither the names nor the order, two files share a name, and one is labelled at another size."""
    document = json.loads((data / "coco-val/annotations/instances_val2017.json").read_text())
    document["images"] = document["images"][:12]
    ids = {image["id"]: 500 - number for number, image in enumerate(document["images"])}
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] in ids]
    for number, image in enumerate(document["images"]):
        name = f"{'ab'[number % 2]}/{number // 2}.jpg"
        datasets.write(tmp_path / "set" / name, "").write_bytes(
            (data / "coco-val/val2017" / image["file_name"]).read_bytes()
        )
        image |= {"id": ids[image["id"]], "file_name": name}
    document["images"][0] |= {side: 2 * document["images"][0][side] for side in ("width", "height")}
    for entry in document["annotations"]:
        entry["image_id"] = ids[entry["image_id"]]
        if entry["image_id"] == 500:
            entry["bbox"] = [2 * value for value in entry["bbox"]]
    labels = datasets.write(tmp_path / "set/labels.json", json.dumps(document))
    report = evaluate(fastest_plan, labels, results=tmp_path / "results.json")
    assert_same_figures(report, document, str(tmp_path / "results.json"), by_size=False)
