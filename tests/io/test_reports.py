"""Names from files and datasets reach the terminal as text, and reach JSON unchanged."""

import json
import os

import pytest

from yolort.cli.common import report, table
from yolort.common.console import printable, progress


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
    assert json.loads((tmp_path / "r.json").read_text("utf-8")) == {name: name}
    report("-", {name: name}, "")
    assert json.loads(out := capsys.readouterr().out) == {name: name}
    assert out.rstrip("\n").isprintable()


def test_a_progress_bar_is_drawn_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress() as bar:
        assert list(bar.track([1, 2], description="reading [b]")) == [1, 2]
        bar.refresh()
    assert "reading [b]" in capsys.readouterr().err
