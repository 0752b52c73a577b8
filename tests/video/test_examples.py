"""Each example as its user runs it, and what they build on."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolort
from yolort.core.installation import is_installed
from yolort.images import builtin_images, read_rgb

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(example, *arguments, needs=(), fails=False):
    for module in needs:
        if not is_installed(module):
            pytest.skip(f"{module} is not installed")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)
    assert done.returncode == int(fails), done.stderr
    return done.stderr if fails else done.stdout


def test_opencv_loop(tiny_plan, clip):
    cv2 = pytest.importorskip("cv2")
    printed = run("opencv_loop.py", tiny_plan, clip).splitlines()
    with yolort.Detector(tiny_plan) as detector:
        names = detector(cv2.VideoCapture(str(clip)).read()[1]).class_name.tolist()
    assert names
    assert (len(printed), printed[0]) == (40, f"frame 0: {', '.join(names)}")


@pytest.mark.parametrize("conf", [1, 0.05])
def test_to_supervision(detector, conf):
    sv = pytest.importorskip("supervision")
    found = detector(builtin_images()[0], conf=conf)
    converted = found.to_supervision()
    assert isinstance(converted, sv.Detections)
    assert bool(len(converted)) == (conf < 1)
    for name in "xyxy", "confidence", "class_id":
        assert np.array_equal(getattr(converted, name), getattr(found, name))
    assert converted.data["class_name"].tolist() == found.class_name.tolist()


def test_count_and_dwell(fastest_plan, tmp_path):
    from video.clips import read_clip, write_clip

    person, frames = np.asarray(Image.open(builtin_images()[0]).resize((200, 200)))[..., ::-1], []
    for left in [*range(0, 280, 10), *range(280, 0, -10), *range(0, 280, 10)]:
        frames.append(np.full((240, 480, 3), 128, np.uint8))
        frames[-1][40:, left : left + 200] = person
    clip = write_clip(tmp_path / "walk.mp4", frames)
    printed = run("count_and_dwell.py", fastest_plan, clip, tmp_path / "out", needs=["supervision", "trackers"])
    assert printed == "1 seen, 2 in, 1 out\n"
    (row,) = csv.DictReader((tmp_path / "out/people.csv").read_text().splitlines())
    assert float(row["seconds_inside"]) == pytest.approx(len(frames) / 25 / 2, abs=0.4)
    assert len(read_clip(tmp_path / "out/walk.mp4")[0]) == len(frames)


def test_ray_archive(tiny_plan, clip, tmp_path):
    (videos := tmp_path / "videos/inner").mkdir(parents=True)
    paths = [shutil.copy(clip, videos / name) for name in ("a.MP4", "b.mov")]
    (videos / "a broken.mp4").write_bytes(b"<html>")
    (boxes := tmp_path / "boxes").mkdir()
    (boxes / "detections.parquet").write_text("of an earlier run")
    errors = run("ray_archive.py", tiny_plan, videos.parent, boxes, needs=["ray", "pyarrow"], fails=True)
    assert "1 of 3 failed" in errors
    assert "a broken.mp4" in errors
    with yolort.Detector(tiny_plan, threads=1) as detector:
        wanted = [(result.index, name) for result in detector.stream(clip) for name in result.detections.class_name]
    assert wanted
    rows = pytest.importorskip("pyarrow.parquet").read_table(boxes).to_pylist()
    found = [(row["video"], row["frame"], row["class_name"]) for row in rows]
    assert found == [(str(path), *row) for path in paths for row in wanted]


def test_examples_use_public_names_only():
    for example in (ROOT / "examples").glob("*.py"):
        for module, names in re.findall(r"(?m)^from (yolort\S*) import (.*)", example.read_text()):
            assert module == "yolort"
            assert set(names.split(", ")) <= set(yolort.__all__)


@pytest.fixture(scope="module")
def cuda_plan(tiny_files, tmp_path_factory):
    plan = tmp_path_factory.mktemp("cuda") / "engine.plan"
    yolort.build(plan, tiny_files[0], backend="cuda", precision="fp32", batch=4)
    return plan


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "pycuda"])
def test_device_frames(cuda_plan, library):
    printed = run(f"{library}_frames.py", cuda_plan, photo := builtin_images()[0], needs=[library])
    with yolort.Detector(cuda_plan) as detector:
        names = detector(photo).class_name.tolist()
    assert names
    assert printed.splitlines()[0] == ", ".join(names)


@pytest.mark.gpu
def test_a_stream_of_device_frames_is_read_on_the_callers_stream(cuda_plan):
    import torch
    from support.models import assert_same_boxes

    frames, streams = [np.roll(read_rgb(builtin_images()[0]), 9 * k, 1) for k in range(12)], set()

    def one_buffer():
        buffer = torch.empty(frames[0].shape, dtype=torch.uint8, device="cuda")
        for frame in frames:
            streams.add(torch.cuda.current_stream())
            yield buffer.copy_(torch.from_numpy(frame), non_blocking=True)

    with yolort.Detector(cuda_plan, max_det=5) as detector, torch.cuda.stream(mine := torch.cuda.Stream()):
        for result, frame in zip(list(detector.stream(one_buffer())), frames, strict=True):
            assert result.pixels.on_device
            assert np.array_equal(result.frame, frame)
            assert_same_boxes(result.detections, detector(frame))
    assert streams == {mine}


@pytest.mark.gpu
def test_nvdec_gives_the_frames_that_the_cpu_decodes(cuda_plan, tmp_path):
    pytest.importorskip("av")
    from video.clips import moving, write_clip

    clip = write_clip(tmp_path / "a.mp4", moving(30, (320, 240)), turn=(90,))
    with yolort.Detector(cuda_plan) as detector:
        on_gpu, on_cpu = (list(detector.stream(clip, nvdec=nvdec)) for nvdec in (True, False))
    assert np.array_equal([result.frame for result in on_gpu], [result.frame for result in on_cpu])
    if not on_gpu[0].pixels.on_device:
        pytest.skip("NVDEC is not available, and the frames were decoded on the CPU")


def test_blur_people(data, tmp_path):
    from video.clips import read_clip, write_clip

    photo = np.asarray(Image.open(builtin_images()[0]))[..., ::-1]
    clip = write_clip(tmp_path / "in.mp4", [photo] * 2)
    run("blur_people.py", data / "models/onnx/yolov8n-seg_640_float.onnx", clip, tmp_path / "out.mp4")
    before, after = (read_clip(path)[1][-1].astype(int) for path in (clip, tmp_path / "out.mp4"))
    face, flag = np.s_[70:125, 145:195], np.s_[15:75, 10:60]
    assert abs(np.diff(after[face], axis=1)).mean() < 0.4 * abs(np.diff(before[face], axis=1)).mean()
    assert abs(after[flag] - before[flag]).mean() < 5
