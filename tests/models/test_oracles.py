"""Whole plans against Debian's darknet and OpenCV 4's importer, and the loss against Darknet's own delta."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.cases import REGION, YOLO, make_spec, random_heads, random_truths
from support.models import assert_same_boxes, clear_threshold
from support.native import ROOT

import yolort
from benchmarks.peers import LIBDARKNET, Libdarknet, NotAvailableError, OpenCvDnn, load_with_darknet
from benchmarks.seeded import darknet_files, seeded_model
from yolort import Detector, ops
from yolort.images import builtin_images
from yolort.ops import LossConfig

pytestmark = pytest.mark.slow
cv2 = pytest.importorskip("cv2")


def compare(peer, cfg, weights, size, folder, picture=None):
    model = yolort.load_model(cfg, weights, size=size, resize="stretch")
    try:
        oracle = peer(cfg, weights, model.spec)
    except NotAvailableError as reason:
        pytest.skip(str(reason))
    yolort.build(folder / "engine.plan", model, backend="cpu", precision="fp32")
    frame = cv2.resize(cv2.imread(str(picture or builtin_images()[0])), model.spec.size)
    with Detector(folder / "engine.plan", diou_beta=0) as detector:
        conf = clear_threshold(detector(frame, conf=0.002).confidence)
        assert_same_boxes(detector(frame, conf=conf), oracle(frame, conf), least=5)
    (folder / "engine.plan").unlink()


@pytest.mark.parametrize("size", [(160, 160), (224, 96)], ids=str)
@pytest.mark.parametrize("name", ["yolov2", "yolov2-tiny", "yolov3", "yolov3-tiny"])
def test_boxes_equal_darknets(name, size, tmp_path):
    cfg, weights = darknet_files(seeded_model(name, size=size), tmp_path)
    compare(Libdarknet, cfg, weights, size, tmp_path)
    weights.unlink()


@pytest.mark.parametrize(
    ("name", "size"), [("yolov4-tiny", 160), ("yolov4-tiny", "224x96"), ("yolov7-tiny", 160), ("yolov4-csp", 96)]
)
def test_boxes_equal_opencvs(name, size, data, tmp_path):
    cfg = data / "darknet-cfg" / f"{name}.cfg"
    _, weights = darknet_files(seeded_model(cfg, size=size), tmp_path)
    compare(OpenCvDnn, cfg, weights, size, tmp_path)
    weights.unlink()


@pytest.mark.parametrize(
    ("cfg", "weights", "size"),
    [
        ("yolo-fastest/yolo-fastest-1.1.cfg", "yolo-fastest/yolo-fastest-1.1.weights", "352x224"),
        ("yolo-fastest/yolo-fastest-1.1-xl.cfg", "yolo-fastest/yolo-fastest-1.1-xl.weights", None),
        ("yolo-lite/trial6.cfg", "yolo-lite/trial6_653550.weights", None),
    ],
)
def test_trained_models_equal_opencvs(cfg, weights, size, data, tmp_path):
    compare(OpenCvDnn, data / "models" / cfg, data / "models" / weights, size, tmp_path)


@pytest.fixture(scope="module")
def darknet_delta(tmp_path_factory):
    if not LIBDARKNET.is_file():
        pytest.skip("Debian's darknet package is not installed")
    folder, home = tmp_path_factory.mktemp("delta"), LIBDARKNET.parent
    source = ROOT / "tests/native/darknet_delta.c"
    command = [
        "cc",
        "-shared",
        "-fPIC",
        f"-I{home}/include",
        source,
        LIBDARKNET,
        f"-Wl,-rpath,{home}",
        "-o",
        "delta.so",
    ]
    subprocess.run(command, cwd=folder, check=True)
    library = load_with_darknet(folder / "delta.so")

    def delta(section, head, truths, size, seen):
        batch, channels, rows, columns = head.shape
        net = f"[net]\nbatch={batch}\nsubdivisions=1\nwidth={columns}\nheight={rows}\nchannels={channels}\n"
        (folder / "head.cfg").write_text(net + section.replace(" ", "\n"))
        table, result = np.zeros((batch, 90 if "[yolo]" in section else 30, 5), np.float32), torch.empty_like(head)
        table[:, : truths.shape[1]] = truths[..., [1, 2, 3, 4, 0]]
        pointers = map(ctypes.c_void_p, (head.data_ptr(), table.ctypes.data, result.data_ptr()))
        library.layer_delta(bytes(folder / "head.cfg"), *size, seen, *pointers)
        return result

    return delta


def colliding_truths(spec):
    truths = random_truths(spec, count=12)
    truths[0, 5, 1:5] = truths[0, 4, 1:5] * 1.001
    truths[0, 5, 0] = (truths[0, 4, 0] + 1) % spec.classes
    return truths


def gradients(heads, truths, spec, preset, seen=0):
    heads = [head.clone().requires_grad_() for head in heads]
    loss = ops.region_loss(heads, truths, spec, LossConfig.preset(preset, collisions="overwrite"), seen)
    assert loss.lost.sum() >= 1
    return torch.autograd.grad(loss.per_image.sum(), heads)


def listed(heads):
    return ",".join(str(side) for head in heads for anchor in head.anchors for side in anchor)


def test_the_yolo_gradient_is_darknets_delta(darknet_delta):
    spec = make_spec()
    heads, truths = random_heads(spec), colliding_truths(spec)
    for head, gradient, mask in zip(heads, gradients(heads, truths, spec, "yolo"), ["0,1,2", "3,4,5"], strict=True):
        section = f"[yolo] mask={mask} anchors={listed(YOLO)} num=6 classes=7 ignore_thresh=.7"
        torch.testing.assert_close(gradient, -darknet_delta(section, head, truths, spec.size, 0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seen", [0, 20_000])
@pytest.mark.parametrize("softmax", [True, False])
def test_the_region_gradient_is_darknets_delta(darknet_delta, seen, softmax):
    spec = make_spec([replace(REGION[0], softmax=softmax)])
    (head,), truths = random_heads(spec), colliding_truths(spec)
    section = f"[region] anchors={listed(REGION)} num=5 classes=7 softmax={softmax:d} bias_match=1 rescore=1 "
    delta = darknet_delta(section + "object_scale=5 thresh=.6", head, truths, spec.size, seen).unflatten(1, (5, -1))
    logistic = head.unflatten(1, (5, -1))[:, :, [0, 1, 4]].sigmoid()
    delta[:, :, [0, 1, 4]] *= logistic * (1 - logistic)  # only Darknet's GPU code applies this
    (gradient,) = gradients([head], truths, spec, "region", seen)
    torch.testing.assert_close(gradient, -delta.flatten(1, 2), rtol=1e-4, atol=1e-5)
