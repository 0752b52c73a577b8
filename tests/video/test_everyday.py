"""Models in place of plans, bytes, regions, crops, the window and the public writer."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from models import onnx_files
from PIL import ImageGrab
from support.datasets import labelled, write

import yolort
from yolort import Detector, YolortError
from yolort.images import builtin_images, read_rgb

PHOTO = builtin_images()[0]
BGR = read_rgb(PHOTO)[..., ::-1].copy()


def test_a_model_is_taken_wherever_a_plan_is(cli, tiny_plan, tmp_path):
    model = onnx_files.saved(onnx_files.v8(), tmp_path)
    with Detector(model) as detector:
        assert detector.names == ("ant", "bee", "cat")
    assert "ant" in cli("info", model).out
    assert cli("bench", model, "--seconds", 0.1).code == 0
    labelled(tmp_path / "set/a.jpg")
    write(tmp_path / "set/classes.txt", "ant\nbee\ncat\n")
    outcome = cli("val", model, tiny_plan, tmp_path / "set", "--split", "all")
    assert outcome.code == 0, outcome.err
    assert [model.name in outcome.out, tiny_plan.name in outcome.out, "ms" in outcome.out] == [True] * 3


def test_bytes_are_a_frame_and_a_truncated_upload_is_named(detector):
    encoded = PHOTO.read_bytes()
    assert detector(encoded, conf=0.05).to_json() == detector(PHOTO, conf=0.05).to_json() != []
    with pytest.raises(YolortError, match=r"truncated|cut short"):
        detector(encoded[: len(encoded) // 2])


def test_a_region_gives_its_crops_boxes_in_the_whole_frame(detector):
    found = detector(BGR, conf=0.05, roi=(40, 100, 300, 260))
    alone = detector(BGR[100:260, 40:300], conf=0.05)
    assert len(found) > 0
    assert np.array_equal(found.xyxy, alone.xyxy + np.float32([40, 100, 40, 100]))
    np.testing.assert_allclose(found.xyxyn * (BGR.shape[1::-1] * 2), found.xyxy, rtol=1e-6)
    np.testing.assert_allclose(found.xywhn * (BGR.shape[1::-1] * 2), found.xywh, rtol=1e-6)
    np.testing.assert_allclose(found.xywh[:, :2] + found.xywh[:, 2:] / 2, found.xyxy[:, 2:], atol=1e-3)


@pytest.mark.parametrize("roi", [(600, 0, 700, 10), (50, 0, 40, 10), (1, 2, 3), "left"])
def test_an_unusable_region_is_named(detector, roi):
    with pytest.raises(YolortError, match="roi"):
        detector(BGR, roi=roi)


def test_a_video_in_a_call_is_pointed_to_stream(detector, clip):
    with pytest.raises(YolortError, match="stream"):
        detector(clip)


def test_sources_can_be_named(detector, clip):
    results = list(detector.stream({"door": clip, "yard": PHOTO}, end=0.1))
    assert {result.source for result in results} == {"door", "yard"}
    assert all(isinstance(result, yolort.Result) for result in results)


def test_crops_are_saved_by_class(cli, tiny_plan, tmp_path):
    outcome = cli("detect", tiny_plan, PHOTO, "--conf", 0.05, "--max-det", 4, "--crops", tmp_path / "c", "--json", "-")
    found = json.loads(outcome.out)["detections"]
    crops = sorted((tmp_path / "c").glob("*/*.jpg"))
    assert [path.parent.name for path in crops] == sorted(box["class_name"] for box in found)
    assert len(crops) == 4


def test_the_writer_takes_ones_own_frames_and_times(tmp_path):
    with yolort.VideoWriter(tmp_path / "out.mp4") as writer:
        for seconds in 0, 0.1, 0.5:
            writer.write(BGR[:101, :201], seconds)
    import av

    with av.open(str(tmp_path / "out.mp4")) as file:
        frames = list(file.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.5])
    assert abs(frames[2].to_ndarray(format="bgr24")[:101, :201].astype(int) - BGR[:101, :201]).mean() < 5


def test_the_writer_leaves_anothers_video_alone(clip):
    before = clip.read_bytes()
    with pytest.raises(YolortError, match="Choose another name"):
        yolort.VideoWriter(clip)
    assert clip.read_bytes() == before


def test_switches_show_no_type(cli):
    assert [line.split()[:2] for line in cli("detect", "--help").out.splitlines() if "--track" in line] == [
        ["--track", "Give"]
    ]


def test_show_without_a_display_says_so(cli, tiny_plan, monkeypatch):
    pytest.importorskip("tkinter")
    monkeypatch.delenv("DISPLAY", raising=False)
    outcome = cli("detect", tiny_plan, PHOTO, "--show")
    assert outcome.code == 1
    assert "no display" in outcome.err


@pytest.fixture
def display():
    if not shutil.which("Xvfb"):
        pytest.skip("there is no Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def test_show_puts_the_frame_on_the_screen_until_q(detector, display, monkeypatch):
    pytest.importorskip("tkinter")
    monkeypatch.setenv("DISPLAY", display)
    stream = detector.stream(
        iter([np.full((100, 200, 3), (255, 128, 0), np.uint8)] * 50), show=True, conf=1.0, frame_rate=25
    )
    next(stream)
    next(stream)
    screen = np.asarray(ImageGrab.grab(xdisplay=display))
    assert (screen == (0, 128, 255)).all(2).sum() == 100 * 200
    window = stream.outputs[-1]._root
    window.focus_force()
    window.update()
    window.event_generate("<Key-q>")
    assert len(list(stream)) <= 1
