"""`yolort detect`: its options, its sources and what it prints."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from video.clips import files_in, lines, moving

from yolort.images import builtin_images


def test_json_lines_equal_the_api(detect, detector, clip):
    outcome = detect(clip, "--json", "-")
    assert outcome.code == 0
    assert lines(outcome.out) == [
        {"source": str(clip), "frame": k, "time": pytest.approx(k / 25), "width": 96, "height": 64}
        | {"detections": result.detections.to_json()}
        for k, result in enumerate(detector.stream(clip))
    ]
    assert all(word in outcome.err for word in ("40 frames", "frames/s", "decode", "network", "output"))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--classes", "ant,2"], {"classes": ["ant", "cat"]}),
        (["--classes", "bee"], {"classes": "bee"}),
        (["--max-det", 2], {"max_det": 2}),
        (["--iou", 0.05], {"iou": 0.05}),
        (["--agnostic"], {"agnostic": True}),
        (["--best-class"], {"multi_label": False}),
    ],
)
def test_options(detect, detector, arguments, options):
    photo = builtin_images()[0]
    (line,) = lines(detect(photo, "--json", "-", *arguments).out)
    assert line["detections"] == detector(photo, **options).to_json() != detector(photo).to_json()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--classes", "bea"], "Did you mean 'bee'"),
        (["--subset", "bee"], "class tree"),
        (["--tree-conf", 2], "from 0 to 1"),
        (["--save", "photos/a.png"], "takes a folder"),
        (["--save", "out.jpg"], "--save takes a folder"),
        (["--save", "out.MP4"], "Use --save out"),
        (["--threads", 0], "threads"),
        (["--save", "photos"], "searched for inputs"),
        (["--json", "photos/../photos/a.png"], "is an input"),
        (["--json", "other.jpg"], "named like an image"),
        (["--json", "photos/inner"], "is a folder"),
        (["*.gif"], "matches no image"),
    ],
)
def test_mistakes(detect, photos, arguments, message):
    before = (photos / "a.png").read_bytes()
    outcome = detect("photos", *arguments)
    assert outcome.code == 1
    assert message in outcome.err
    assert (photos / "a.png").read_bytes() == before


@pytest.mark.parametrize("slot", [[], ["PLAN", "--json"], ["PLAN", "--save"]])
def test_a_url_in_place_of_a_path_keeps_its_password(cli, tiny_plan, tmp_path, monkeypatch, slot):
    monkeypatch.chdir(tmp_path)
    before = [tiny_plan if word == "PLAN" else word for word in slot]
    outcome = cli("detect", *before, "rtsp://admin:hunter2@127.0.0.1/door", builtin_images()[0])
    assert (outcome.code, "needs a path" in outcome.err, "hunter2" in outcome.err) == (1, True, False)
    assert not list(tmp_path.iterdir())


def test_json_does_not_overwrite_the_plan(detect, photos, tiny_plan):
    for target in tiny_plan, f"{tiny_plan}.json":
        assert "is an input" in detect(photos, "--json", target).err


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("photos", ["a.png", "b [1].png", "inner/a.png"]),
        ("photos/*", ["a.png", "b [1].png"]),
        ("**/a.png", ["a.png", "inner/a.png"]),
        ("photos/b [1].png", ["b [1].png"]),
    ],
)
def test_folders_and_globs(detect, photos, source, wanted):
    assert [line["source"] for line in lines(detect(source, "--json", "-").out)] == [f"photos/{k}" for k in wanted]


def test_one_bad_file_among_many(detect, photos, tmp_path):
    (photos / "a0.jpg").write_bytes(b"<html>")
    (photos / "a1.mp4").write_bytes(b"<html>")
    outcome = detect("photos", "gone.jpg", "--json", "out.jsonl")
    assert outcome.code == 1
    assert len(lines((tmp_path / "out.jsonl").read_text())) == len(outcome.out.splitlines()) == 3
    assert [outcome.err.count(name) for name in ("a0.jpg", "a1.mp4", "gone.jpg", "Traceback")] == [1, 1, 1, 0]


@pytest.mark.slow
def test_threads_reach_the_detector_and_the_encoder(detect, clip, tmp_path, monkeypatch):
    from yolort.video.pipeline.stream import Stream

    seen, init = [], Stream.__init__
    monkeypatch.setattr(
        Stream, "__init__", lambda *given, **more: seen.append(given[1].threads) or init(*given, **more)
    )
    assert detect(clip, "--threads", 1, "--save", "out").code == 0
    assert seen == [1]
    assert b" threads=1 " in (tmp_path / "out/clip.mp4").read_bytes()  # x264 records its settings


def test_a_videos_summary_counts_frames_and_not_objects(detect, detector, clip):
    counts = [len(result.detections) for result in detector.stream(clip, classes="bee")]
    summary = f"40 frames: bee in {sum(map(bool, counts))} of them (up to {max(counts)} at once)"
    assert detect(clip, "--classes", "bee").out == f"{clip}: {summary}\n"


@pytest.mark.parametrize("truncated", [False, True])
def test_a_result_that_was_cut_is_reported_once(detect, detector, clip, monkeypatch, truncated):
    found = dataclasses.replace(detector(moving(1)[0]), truncated=truncated)
    monkeypatch.setattr(type(detector), "detect", lambda *_: [found])
    assert detect(clip).err.count("--max-det") == truncated


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "a\x1b[2J\x9bb"])
def test_odd_file_names_stay_text(detect, clip, tmp_path, name):
    sources = [shutil.copy(builtin_images()[0], f"{name}.jpg"), shutil.copy(clip, f"{name}.mp4")]
    outcome = detect(*sources, f"{name}.png", "--json", f"{name}.jsonl", "--save", name, "--max-det", 1)
    assert {line["source"] for line in lines((tmp_path / f"{name}.jsonl").read_text())} == set(sources)
    assert files_in(tmp_path / name) == sources
    assert ".png: " in outcome.err
    assert len(outcome.out.splitlines()) == 2
    for shown in outcome.out, outcome.err, detect(*sources, f"--{name}").err:
        assert shown.replace("\n", "").isprintable()


def test_escape_codes_in_class_names_stay_text(detect, monkeypatch):
    from yolort import Detections, Detector

    found = Detections(np.ones((1, 4), np.float32), np.ones(1), np.zeros(1, int), np.array(["\x1b]0;cat\x07"]))
    monkeypatch.setattr(Detector, "detect", lambda *_: [found])
    assert detect(builtin_images()[0]).out.endswith(": 1 \\x1b]0;cat\\x07\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "line", ["--version", "--help", "info PLAN", "detect PLAN PHOTO", "detect PLAN PHOTO --json -"]
)
def test_standard_output_on_a_full_disk(tiny_plan, line):
    words = [{"PLAN": tiny_plan, "PHOTO": builtin_images()[0]}.get(word, word) for word in line.split()]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-m", "yolort", *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: standard output: cannot write it (No space left")
    assert done.stderr.count("\n") == 1
