import json

import numpy as np
import pytest

from yolort import Detections, YolortError

NAMES = ["chair", "行人", "chair"]
FOUND = Detections(np.arange(12.0).reshape(3, 4), np.array([0.9, 0.8, 0.7]), np.array([0, 1, 0]), NAMES, truncated=True)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        ([], []),
        (FOUND.class_name == "sofa", []),
        (FOUND.class_name == "chair", [0, 2]),
        (FOUND.class_name != "chair", [1]),
        (np.isin(FOUND.class_name, ["行人", "sofa"]), [1]),
        ((FOUND.class_name == "chair") & (FOUND.confidence > 0.8), [0]),
        ([False, True, True], [1, 2]),
        (slice(None, None, -2), [2, 0]),
        (-1, [2]),
        (np.uint8(1), [1]),
        ([2, 0], [2, 0]),
        (range(2), [0, 1]),
        (np.where(FOUND.class_id == 0), [0, 2]),
    ],
)
def test_an_index_picks_whole_rows(index, rows):
    picked = FOUND[index]
    assert picked.to_json() == [FOUND.to_json()[row] for row in rows]
    assert (picked.xyxy.shape, picked.class_name.shape, picked.truncated) == ((len(rows), 4), (len(rows),), True)


@pytest.mark.parametrize(
    "index", [True, np.False_, None, "chair", ["chair"], 1.0, [0.5], (0, 1), [[0, 1]], [[0], [1, 2]], FOUND.xyxy > 3]
)
def test_any_other_index_is_refused(index):
    with pytest.raises(YolortError, match=r"(?s)cannot be indexed with .* Use a mask"):
        FOUND[index]


def test_an_index_must_fit():
    with pytest.raises(YolortError, match="the mask has 2 values, for 3 detections"):
        FOUND[[True, False]]
    with pytest.raises(IndexError):
        FOUND[3]


def test_names_still_serve_as_a_sequence():
    assert ("chair" in FOUND.class_name, "chai" in FOUND.class_name) == (True, False)
    assert ", ".join(FOUND.class_name) == "chair, 行人, chair"
    assert [one.class_name.tolist() for one in FOUND] == [[name] for name in NAMES]
    assert [row["class_name"] for row in json.loads(json.dumps(FOUND.to_json()))] == NAMES


def test_no_detections():
    none = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), [])
    assert (none[none.class_name == "chair"].xyxy.shape, "chair" in none.class_name) == ((0, 4), False)
    assert (list(none), none.to_json(), none.truncated) == ([], [], False)
