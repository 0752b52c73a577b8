from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.datasets import picture

from yolort.common.errors import YolortError
from yolort.core.detections import Detections
from yolort.data.split import Sample, Split
from yolort.evaluation.plots import save_curves, save_plots
from yolort.evaluation.scores import score
from yolort.evaluation.thresholds import BACKGROUND, confusions, sweeps
from yolort.metrics.average_precision import average_precision
from yolort.metrics.classes import match_classes

A, B, C, FAR = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (70, 70, 80, 80)


def sample(boxes, class_id=None, difficult=(), crowd=()):
    xyxy, indices = np.array(boxes, float).reshape(-1, 4), np.arange(len(boxes))
    class_id = np.array(class_id if class_id is not None else [0] * len(boxes), int)
    area = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    return Sample(Path("a.jpg"), (100, 100), xyxy, class_id, np.isin(indices, difficult), np.isin(indices, crowd), area)


def found(boxes):
    """Of class 0, from the most confident down."""
    return Detections(
        np.array(boxes, float).reshape(-1, 4), np.linspace(0.9, 0.5, len(boxes)), np.zeros(len(boxes), int)
    )


def scored(samples, detections, names=("cat",)):
    return score(match_classes(names, Split("val", names, samples, [])), detections)


def test_nothing_found():
    result = scored([sample([A]), sample([])], [found([]), found([])])
    assert [result[key] for key in ("ap", "ap50", "voc07", "voc12", "images", "boxes")] == [0, 0, 0, 0, 2, 1]


def test_a_curve_worked_out_on_paper(capsys):
    # Hit, repeat, false alarm, hit: precision 1 up to a recall of 1/3, then 1/2 up to 2/3.
    result = scored([sample([A, B, C])], [found([A, A, FAR, B])])
    assert result["voc12"] == pytest.approx(1 / 3 + 1 / 6)
    assert result["voc07"] == pytest.approx((4 + 3 / 2) / 11)
    assert [result["ap"], result["ap50"]] == pytest.approx([(34 + 33 / 2) / 101] * 2)
    assert result["ap_large"] is None
    assert capsys.readouterr().out == ""


def test_ap_counts_the_thresholds_that_a_box_passes():
    result = scored([sample([A])], [found([(0, 0, 10, 7.2)])])
    assert (result["ap"], result["ap50"], result["ap75"]) == pytest.approx((0.5, 1, 0))


def test_difficult_boxes_and_crowds_are_neither_hit_nor_missed():
    truth = sample([A, B, C, (60, 60, 100, 100)], difficult=(1, 2), crowd=(3,))
    result = scored([truth], [found([B, FAR, (80, 80, 90, 90), A])])
    assert [result[key] for key in ("ap", "voc07", "voc12", "boxes")] == pytest.approx([1, 1, 1, 1])


def test_more_than_a_hundred_objects_in_an_image():
    boxes = [(x, 0, x + 1, 1) for x in range(150)]
    assert scored([sample(boxes)], [found(boxes)])["ap"] == pytest.approx(1)


def test_thresholds_worked_out_on_paper():
    # Hit, repeat, hit, ignored, false alarm, at 0.9 down to 0.5. A detection at the threshold does not pass it.
    truth = sample([A, B, C, (60, 0, 70, 10)], [0, 0, 1, 0], difficult=(3,))
    overall, by_class = sweeps([truth], [found([A, A, B, (60, 0, 70, 10), FAR])], 0.005, 0.8)
    best = {"best_conf": 0.6, "best_precision": 2 / 3, "best_recall": 1, "best_f1": 0.8}
    assert by_class[0].report(0.8) == pytest.approx({"precision": 1, "recall": 1 / 2, "f1": 2 / 3} | best)
    assert {name: value for name, value in by_class[1].report(0.8).items() if value is not None} == {
        "recall": 0,
        "f1": 0,
    }
    assert [overall.report(0.8)[name] for name in ("recall", "best_recall")] == pytest.approx([1 / 3, 2 / 3])


def test_each_box_and_detection_is_one_entry_of_the_confusion_matrix():
    truth = sample([A, B, C, (60, 60, 100, 100)], [0, 1, 1, 0], crowd=(3,))
    wanted = {(0, 0): 1, (BACKGROUND, 0): 2, (1, 0): 1, (1, BACKGROUND): 1}
    assert confusions(truth, found([A, A, B, B, FAR])) == wanted


def test_a_detection_whose_nearest_box_is_taken_gets_the_next():
    truths, guesses = [sample([A, (2, 0, 12, 10)])], [found([A, (0.5, 0, 10.5, 10)])]
    assert [scored(truths, guesses)[name] for name in ("ap50", "voc12")] == pytest.approx([1, 0.5])
    assert average_precision(truths, guesses)["ap50"] == 1


@pytest.mark.parametrize("truths", [[], [sample([])], [sample([A, B], difficult=(0,), crowd=(1,))]])
def test_average_precision_needs_a_box(truths):
    with pytest.raises(YolortError, match="no box to score"):
        average_precision(truths, [found([A])] * len(truths))


def test_classes_match_by_name_in_any_spelling():
    names = "tv", "Potted_Plant", "couch", "yeti", "airplane", "dining table", "motorcycle"
    model = "motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"
    matched = match_classes(model, Split("val", names, [sample([A] * 7, range(7))], []))
    assert matched.samples[0].class_id.tolist() == [5, 3, 2, 6, 1, 4, 0]
    assert matched.unknown == ["yeti"]


def test_a_class_that_the_model_lacks_scores_zero():
    matched = match_classes(("cat",), Split("val", ("cat", "yeti"), [sample([A, B], [0, 1])], []))
    assert [entry["ap"] for entry in score(matched, [found([A])])["classes"]] == pytest.approx([1, 0])


def test_numbers_stand_in_only_where_there_are_no_names():
    samples = [sample([A], [1])]
    assert match_classes(("a", "b"), Split("val", ("0", "1"), samples, [], named=False)).samples[0].class_id == [1]
    with pytest.raises(YolortError, match=r"\(x, y\) is one of the model's \(a, b\)"):
        match_classes(("a", "b"), Split("val", ("x", "y"), samples, []))


@pytest.mark.parametrize("classes", [1, 12])
def test_names_in_a_chart_stay_text(classes, tmp_path):
    names = (r"_$\nope$", *map(str, range(1, classes)))
    picture(tmp_path / "a.jpg")
    truth, guesses = replace(sample([A] * classes, range(classes)), image=tmp_path / "a.jpg"), [found([A])]
    matched = match_classes(names, Split("val", names, [truth], []))
    save_curves(tmp_path / "pr.svg", matched, guesses)
    assert r"_$\nope$ 1.000" in (tmp_path / "pr.svg").read_text()
    save_plots(tmp_path / "plots", matched, guesses, guesses, sweeps([truth], guesses, 0.005, 0.25), 0.25)
    assert len(list((tmp_path / "plots").iterdir())) == 4
