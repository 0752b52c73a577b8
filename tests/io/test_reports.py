"""Names from files and datasets reach the terminal as text, and reach JSON unchanged."""

import json
import os
from types import SimpleNamespace

import numpy as np
import pytest

from yolort import Detections, YolortError
from yolort.cli.common import report, table
from yolort.common.console import printable, progress
from yolort.evaluation.results import Ids, check_results_path, write_results
from yolort.images import builtin_images


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("", ""),
        ("piéton 行人 a\\b", "piéton 行人 a\\b"),
        ("\x1b[2Jcat\x07", r"\x1b[2Jcat\x07"),
        ("a\r\nb\tc\x9b\x7f", r"a\r\nb\tc\x9b\x7f"),
        ("\u202egpj.exe", r"\u202egpj.exe"),
        (os.fsdecode(b"caf\xe9"), r"caf\udce9"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == printable(shown) == shown


def test_a_table_keeps_its_shape():
    assert table([("a\n\x1b", 1), ("b", 2)]).split("\n") == [r"a\n\x1b  1", "b        2"]


def test_a_report(tmp_path, capsys):
    name = os.fsdecode(b"\x1b[31mcaf\xe9.jpg")
    report(str(tmp_path / "r.json"), {name: name}, f"one\n{name}")
    assert capsys.readouterr().out == "one\n\\x1b[31mcaf\\udce9.jpg\n"
    assert json.loads((tmp_path / "r.json").read_text("utf-8")) == {"written_by": "yolort", name: name}
    report("-", {name: name}, "")
    assert json.loads(out := capsys.readouterr().out) == {"written_by": "yolort", name: name}
    assert out.rstrip("\n").isprintable()


@pytest.mark.parametrize(
    "content",
    [
        '{"version": "5.2.1", "shapes": [], "imagePath": "a.jpg"}',
        '{"file_name": "a.jpg", "label": "cat"}\n',
        '{"source": "a.jpg", "frame": 0, "label": "cat"}\n',
        '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.5}]',
        '[{"name":"Ann","score":3}]',
        "\npart,count\nbolt,3\n",
        "source,frame,time,class_name,class_id,confidence,left,top,right,bottom,checked\r\n",
    ],
)
@pytest.mark.parametrize("name", ["mine.json", "mine.jsonl", "mine.csv"])
def test_a_file_of_the_users_is_never_replaced(cli, tiny_plan, tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode())
    detect = "detect", tiny_plan, builtin_images()[0]
    for command in ("info", tiny_plan, "--json"), (*detect, "--json"), (*detect, "--csv"):
        outcome = cli(*command, path)
        assert outcome.code == 1
        assert f"{name}: exists and is not" in outcome.err
    with pytest.raises(YolortError, match="exists and is not"):
        check_results_path(path)
    assert path.read_bytes() == content.encode()


def test_each_output_replaces_an_empty_file_and_its_own_kind_only(cli, tiny_plan, tmp_path):
    detect = "detect", tiny_plan, builtin_images()[0]
    commands = [("info", tiny_plan, "--json"), (*detect, "--conf", 0.05, "--json"), (*detect, "--csv")]
    for number, first in enumerate(commands):
        path = tmp_path / f"out{number}"
        path.touch()
        assert cli(*first, path).code == 0
        assert [cli(*second, path).code == 0 for second in commands] == [second == first for second in commands]
    assert [cli(*detect, "--conf", 1, "--json", tmp_path / "out1").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("image_id", [7, 'a "{b}", c'])
def test_coco_results_replace_earlier_results(tmp_path, image_id, count):
    sample = SimpleNamespace(image=tmp_path / "a.jpg", size=(9, 9))
    found = Detections(np.full((count, 4), 1e-7), np.full(count, 1e-5), np.zeros(count, int))
    for _ in range(2):
        check_results_path(tmp_path / "results.json")
        write_results(tmp_path / "results.json", {sample.image: Ids(image_id, {0: 1}, (9, 9))}, [sample], [found])
    assert len(json.loads((tmp_path / "results.json").read_text())) == count


def test_a_progress_bar_is_drawn_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress() as bar:
        assert list(bar.track([1, 2], description="reading [b]")) == [1, 2]
        bar.refresh()
    assert "reading [b]" in capsys.readouterr().err
