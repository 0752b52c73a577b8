"""Drawing, crops, records and the printed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from yolort import Detections, Frame
from yolort.core.frame import as_frame
from yolort.drawing.boxes import draw

BGR = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
RGB = BGR[..., ::-1].copy()
XYXY = np.array([[10.4, 20.6, 30.2, 50], [80, 60, 80, 60]], np.float32)
FOUND = Detections(XYXY, np.array([0.75, 0.5], np.float32), np.array([3, 0]), ["<b>$x$", "\x1b[2J"])
TRACKED = replace(FOUND, tracker_id=np.array([7, -1]))


@pytest.mark.parametrize(
    "frame",
    [BGR, RGB.transpose(2, 0, 1), torch.from_numpy(BGR), torch.from_numpy(RGB).permute(2, 0, 1), Image.fromarray(RGB)],
    ids=["array", "planes", "tensor", "tensor planes", "PIL"],
)
def test_frames_come_back_in_their_own_kind(frame):
    before = as_frame(frame).bgr()
    drawn, (crop, corner) = FOUND.draw(frame), FOUND.crops(frame)
    assert type(drawn) is type(crop) is type(frame)
    assert np.shape(drawn) == np.shape(frame)
    assert np.array_equal(as_frame(drawn).bgr(), draw(BGR, FOUND))
    assert np.array_equal(as_frame(crop).bgr(), BGR[20:50, 10:31])
    assert sorted(np.asarray(corner).ravel()) == sorted(BGR[-1, -1])
    assert np.array_equal(as_frame(frame).bgr(), before)


def test_paths_rgb_arrays_and_planes(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    wanted = draw(BGR, FOUND, labels=False)[..., ::-1]
    assert np.array_equal(FOUND.draw(tmp_path / "a.png", labels=False), wanted)
    assert np.array_equal(FOUND.draw(RGB, labels=False, color="rgb"), wanted)
    planes = Frame.i420(BGR[..., 0], BGR[::2, ::2, 1], BGR[::2, ::2, 2])
    assert np.array_equal(FOUND.draw(planes), draw(planes.bgr(), FOUND))
    assert FOUND[:0].crops(planes) == []


def test_records_and_ids():
    first = {"class_name": "<b>$x$", "class_id": 3, "confidence": 0.75}
    assert FOUND.to_records()[0] == first | {"left": 10.4, "top": 20.6, "right": 30.2, "bottom": 50}
    assert [record["tracker_id"] for record in TRACKED[::-1].to_records()] == [None, 7]
    assert FOUND.tracker_id is FOUND[0].tracker_id is None


def test_printed_forms_keep_names_as_text():
    assert repr(TRACKED).splitlines() == [
        "2 detections",
        "class_name  class_id  confidence  left   top  right  bottom  tracker_id",
        "<b>$x$             3        0.75  10.4  20.6   30.2    50.0           7",
        "\\x1b[2J            0        0.50  80.0  60.0   80.0    60.0",
    ]
    assert repr(FOUND[:0]) == "0 detections"
    assert len(repr(FOUND[[0] * 500]).splitlines()) == 22
    assert "<td>&lt;b&gt;$x$</td>" in FOUND._repr_html_()
