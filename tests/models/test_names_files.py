"""Which .names file in a folder a model takes."""

import pytest

from yolort.models.names import default_names


@pytest.mark.parametrize(
    ("others", "taken"),
    [
        ("", None),
        ("mine.names other.names obj.names", "mine.names"),
        ("obj.names mine_best.weights mine.onnx", "obj.names"),
        ("obj.names other.cfg other.names", "obj.names"),
        ("obj.names other.cfg", None),
        ("obj.names other.onnx", None),
        ("obj.names more.names", None),
        ("other.names other.cfg", None),
        ("other.names OTHER.ONNX", None),
        ("other.names other.weights", None),
    ],
)
def test_a_file_is_taken_only_where_it_can_belong_to_no_other_model(tmp_path, others, taken):
    for name in "mine.cfg", *others.split():
        (tmp_path / name).write_text(name)
    assert default_names(tmp_path / "mine.cfg", 1) == (taken or "class 0",)
