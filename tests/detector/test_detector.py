import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from support.models import arrays, assert_same_boxes

import yolort
from yolort import Detector, YolortError, ops
from yolort.images import builtin_images, read_rgb

cv2 = pytest.importorskip("cv2")
PATH = builtin_images()[1]
RGB = read_rgb(PATH)
BGR = RGB[..., ::-1].copy()


@pytest.fixture(scope="module")
def detector(tiny_plan):
    with Detector(tiny_plan, conf=0.05) as opened:
        yield opened


def assert_equal(a, b):
    assert_same_boxes(a, b, pixels=0, score=0)


def test_every_kind_of_frame_gives_the_same_boxes(detector):
    wanted, planes = detector(BGR), torch.from_numpy(RGB.copy()).permute(2, 0, 1)
    frames = [PATH, str(PATH), Image.open(PATH), planes, planes.numpy(), torch.from_numpy(BGR)]
    frames += [cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), BGR.astype(np.uint16) * 257]
    for found in [*detector(frames), detector(RGB, color="rgb"), detector(PATH, color="bgr"), *detector(BGR[None])]:
        assert_equal(found, wanted)
    assert not np.array_equal(detector(RGB).confidence, wanted.confidence)


def test_grey_alpha_and_16_bit_files(detector, tmp_path):
    grey = BGR[..., 1]
    for name, pixels, wanted in [
        ("grey.png", grey, np.dstack([grey] * 3)),
        ("grey 16.png", grey.astype(np.uint16) * 257, grey),
        ("colour 16.png", BGR.astype(np.uint16) * 257, BGR),
        ("alpha.PNG", cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), BGR),
    ]:
        cv2.imwrite(str(tmp_path / name), pixels)
        assert_equal(detector(tmp_path / name), detector(wanted))


def test_exif_orientation(data):
    upright, *turned = (read_rgb(data / "exif" / f"Landscape_{n}.jpg").astype(int) for n in (1, 3, 6))
    assert all(np.abs(picture - upright).mean() < 5 for picture in turned)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "cv2.imread gives None"),
        (BGR / 255, "float64 values"),
        (np.zeros((0, 5, 3), np.uint8), r"shape \(0, 5, 3\)"),
        (np.zeros((9, 9, 7), np.uint8), r"shape \(9, 9, 7\)"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "over the limit"),
        ("nowhere.jpg", "nowhere.jpg: cannot read it"),
        (__file__, "not a readable image"),
    ],
)
def test_a_bad_frame(detector, frame, message):
    with pytest.raises(YolortError, match=message):
        detector(frame)


def test_a_url_in_place_of_a_path_keeps_its_password(detector):
    for call in detector, Detector, yolort.load_model:
        with pytest.raises(YolortError, match=r"http://|was given a URL") as caught:
            call("http://me:se/c@ret@127.0.0.1/a.jpg?token=secret")
        assert "ret" not in str(caught.value).partition(": ")[0]


def test_a_truncated_photo_is_refused(detector, tmp_path):
    (tmp_path / "half.jpg").write_bytes(PATH.read_bytes()[:9000])
    with pytest.raises(YolortError, match=r"half\.jpg: not a readable image"):
        detector(tmp_path / "half.jpg")


def test_options_change_on_each_call(detector):
    everything = detector(BGR, iou=1.0)
    names = np.array(everything.class_name)
    assert set(names) == {"ant", "bee", "cat"}
    assert_equal(detector(BGR, iou=1.0, conf=0.2), everything[everything.confidence > 0.2])
    assert_equal(detector(BGR, iou=1.0, classes=["Bee", 2]), everything[names != "ant"])
    assert_equal(
        detector(BGR, iou=1.0, conf={"bee": 0.2}), everything[(names != "bee") | (everything.confidence > 0.2)]
    )
    assert_equal(detector(BGR, iou=1.0, max_det=3), everything[:3])
    assert len(detector(BGR, agnostic=True)) < len(detector(BGR)) < len(everything)
    best = detector(BGR, iou=1.0, multi_label=False)
    assert len(best) == len(np.unique(everything.xyxy, axis=0)) < len(everything)
    assert (len(nothing := detector(BGR, conf=1.0)), nothing.xyxy.shape, detector([])) == (0, (0, 4), [])


def test_a_result_knows_when_it_was_cut(detector, tiny_files, tmp_path):
    count = len(detector(BGR))
    assert [detector(BGR, max_det=most).truncated for most in (count - 1, count, count + 1)] == [True, False, False]
    yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", size=256)
    crowd = Detector(tmp_path / "e.plan", conf=0.001, iou=1.0)(BGR)
    assert (len(crowd), crowd.truncated) == (1000, True)


def test_the_planes_of_a_10_bit_frame_share_one_depth():
    y, chroma = np.full((4, 4), 200, np.uint16), np.full((2, 2), 512, np.uint16)
    assert [int(plane[0, 0]) for plane in yolort.Frame.i420(y, chroma, chroma, bits=10).arrays] == [50, 128, 128]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diou_beta": float("nan")}, "diou_beta is nan"),
        ({"conf": 25}, "conf is 25.0. Use a number from 0 to 1"),
        ({"iou": float("nan")}, "iou is nan"),
        ({"max_det": 0}, "max_det is 0"),
        ({"classes": "bees"}, "Did you mean 'bee'"),
        ({"conf": {3: 0.5}}, "no class 3"),
        ({"subset": ["bee"]}, "class tree"),
        ({"device": "cuda"}, "does not run on cuda"),
    ],
)
def test_a_bad_option(tiny_plan, options, message):
    with pytest.raises(YolortError, match=message):
        Detector(tiny_plan, **options)


@pytest.mark.parametrize("batch", [1, 2])
def test_batches_and_threads_equal_single_calls(tiny_files, tmp_path, batch):
    yolort.build(tmp_path / "e.plan", tiny_files[0], backend="cpu", batch=batch, resize="letterbox", size="96x64")
    frames = [BGR[i * 9 :, : 451 - i * 30] for i in range(7)]
    with Detector(tmp_path / "e.plan", conf=0.05) as detector, ThreadPoolExecutor(5) as threads:
        wanted = [detector(frame) for frame in frames]
        for found in threads.map(detector, [frames] * 10):
            for one, other in zip(found, wanted, strict=True):
                assert_equal(one, other)
    with pytest.raises(YolortError, match="closed"):
        detector(BGR)


def test_the_ops_give_the_detectors_boxes(detector, tiny_files):
    model = yolort.load_model(tiny_files[0])
    images, geometry = ops.preprocess([BGR], model.spec.size, model.spec.resize, model.spec.preprocessing)
    *found, (count,) = ops.nms(ops.decode(model(images), model.spec, ops.Settings(conf=0.05)), geometry)
    assert_same_boxes(tuple(tensor[0, :count].numpy() for tensor in found), arrays(detector(BGR)))


def test_the_loss_of_a_frame_is_the_models(detector, tiny_files):
    model = yolort.load_model(tiny_files[0])
    truths = torch.tensor([[[2, 0.5, 0.25, 0.2, 0.3, 1]]])
    wanted = ops.region_loss(model(ops.preprocess([BGR], 64)[0]), truths, model.spec, "yolo").terms
    torch.testing.assert_close(detector.loss(BGR, [[2, 180.4, 30, 270.6, 120]]).terms, wanted, rtol=1e-4, atol=1e-4)


def test_a_real_model_finds_the_person_the_cat_and_the_cup(fastest_plan):
    with Detector(fastest_plan, conf=0.2) as detector:
        found = detector(builtin_images())
    assert [name in one.class_name for name, one in zip(("person", "cat", "cup"), found, strict=True)] == [True] * 3


PRIVACY = """
import os, sys
events = []
sys.addaudithook(lambda name, _: name.startswith(("socket.", "subprocess.", "os.fork")) and events.append(name))
import numpy, yolort
assert len(yolort.Detector(sys.argv[1], conf=0.01)(numpy.zeros((9, 9, 3), "uint8")))
assert "torch" not in sys.modules
yolort.build(sys.argv[2], sys.argv[3], backend="cpu")
assert not [name for name in sys.modules if "telemetry" in name and "openvino" in name]
assert not [name for name in events if name.startswith(("socket.", "os.fork"))], events
"""


@pytest.mark.slow
def test_nothing_is_sent_or_written_and_a_detector_needs_no_torch(tiny_plan, tiny_files, tmp_path):
    """With a bare environment, since OpenVINO keeps quiet by itself where it sees a CI system."""
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, "-c", PRIVACY, tiny_plan, tmp_path / "e.plan", tiny_files[0]]
    done = subprocess.run(command, env={"HOME": str(home)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_help_imports_nothing_heavy():
    code = "import sys, yolort.cli\ntry: yolort.cli.main(['--help'])\nfinally: print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "build" in printed
    assert not {"torch", "openvino", "cv2", "av", "matplotlib", "onnx"} & set(printed)


def test_a_url_is_never_made_into_a_folder(tiny_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(YolortError, match="was given a URL"):
        yolort.build("https://me:secret@127.0.0.1/e.plan", tiny_files[0], backend="cpu")
    assert not list(tmp_path.iterdir())
