import numpy as np
import pytest
import torch
from support.cases import TREE, TREE_NAMES
from support.models import arrays, assert_same_boxes

import yolort
from benchmarks.seeded import seeded_model, seeded_yolo9000
from yolort import Detector, YolortError
from yolort.common.files import read_names
from yolort.core.frame import as_frame
from yolort.core.installation import is_installed
from yolort.core.plan import read_plan
from yolort.core.tree import read_tree
from yolort.export.darknet_files import export_darknet
from yolort.images import builtin_images
from yolort.models.darknet.weights import write_weights
from yolort.ops import reference

pytestmark = pytest.mark.slow
NUMBERED = "animal -1\nvehicle -1\ndog 0\ncat 0\ncar 1\nbus 1\nterrier 2\nhound 2\n"
OUTLINE = "animal\n  dog\n    terrier\n    hound\n  cat\nvehicle\n  car\n  bus\n"
CFG = """
[net]
width=64
height=64
channels=3
[convolutional]
batch_normalize=1
filters=16
size=8
stride=8
activation=leaky
[convolutional]
filters=26
activation=linear
[region]
anchors=1,1, 2,3
num=2
classes=8
softmax=1
tree=data/my.tree
"""
PICTURE = builtin_images()[0]


@pytest.fixture
def cfg(tmp_path):
    (tmp_path / "my.cfg").write_text(CFG)
    (tmp_path / "my.tree").write_text(OUTLINE)
    write_weights(seeded_model(tmp_path / "my.cfg", classes=8, boxes=60).network, tmp_path / "my.weights")
    return tmp_path / "my.cfg"


@pytest.mark.parametrize(
    "text",
    [
        NUMBERED,
        "\ufeff" + NUMBERED.replace("\n", " \r\n\r\n").replace(" 0", "\t0"),
        "# my classes\n" + NUMBERED,
        OUTLINE,
        "\ufeff# my classes\r\n" + OUTLINE.replace("  ", "\t").replace("\n", " \r\n\r\n"),
    ],
)
def test_both_forms_as_people_save_them(text, tmp_path):
    (tmp_path / "t.tree").write_bytes(text.encode())
    assert read_tree(tmp_path / "t.tree") == (TREE, TREE_NAMES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NUMBERED.replace("dog 0", "dog 6"), ":3: 'dog' leads into a cycle"),
        (NUMBERED.replace("cat 0", "cat 3"), ":4: 'cat' leads into a cycle"),
        (NUMBERED.replace("bus 1", "bus 8"), ":6: 'bus' has a missing parent"),
        (NUMBERED.replace("cat 0", "cat 4"), ":4: 'cat' comes before its parent"),
        (NUMBERED.replace("car 1", "car"), ":5: 'car' is not 'name parent'"),
        (OUTLINE.replace("hound", "animal"), ":4: 'animal' is its own ancestor, a cycle"),
        (OUTLINE.replace("  cat", " cat"), ":5: 'cat' has a missing parent"),
        (OUTLINE.replace("bus", "cat"), ":8: 'cat' appears twice"),
        ("# nothing\n", ": holds no classes"),
    ],
)
def test_a_bad_tree_is_refused_by_line(text, message, cfg):
    cfg.with_suffix(".tree").write_text(text)
    with pytest.raises(YolortError, match="my.tree" + message):
        yolort.load_model(cfg)


def test_a_tree_of_the_wrong_size(cfg):
    cfg.with_suffix(".tree").write_text(OUTLINE + "plant\n")
    with pytest.raises(YolortError, match=r"my.cfg:18: .*classes.* which has 9 classes"):
        yolort.load_model(cfg)


def test_a_tree_survives_export(cfg, tmp_path):
    model = yolort.load_model(cfg)
    assert yolort.load_model(export_darknet(model, tmp_path / "out/m.cfg")[0]).spec == model.spec
    assert (tmp_path / "out/m.tree").read_text() == NUMBERED


def test_a_detector_with_a_tree(cfg, tmp_path):
    yolort.build(tmp_path / "e.plan", cfg, backend="cpu", precision="fp32")
    with Detector(tmp_path / "e.plan", iou=1.0) as detector:
        deep, roots = detector(PICTURE, tree_conf=0.0), detector(PICTURE, tree_conf=1.0)
        assert set(roots.class_name) == {"animal", "vehicle"}
        assert not set(deep.class_name) & {"animal", "vehicle", "dog"}
        assert [deep.ancestors(row)[-1] for row in range(len(deep))] == list(roots.class_name)
        animals = detector(PICTURE, tree_conf=0.0, classes="animal")
        assert_same_boxes(animals, deep[np.array(roots.class_name) == "animal"], 0, 0)
        assert "terrier" in animals.class_name or "hound" in animals.class_name
        (listed := tmp_path / "my.map").write_bytes(b"\xef\xbb\xbf2\r\n\r\nCar \r\n")
        for subset in ["dog", "car"], listed:
            assert set(detector(PICTURE, subset=subset, conf=0.001).class_name) == {"dog", "car"}
        listed.write_text("\n")
        with pytest.raises(YolortError, match=r"my\.map: holds no class"):
            detector(PICTURE, subset=listed)


@pytest.fixture(scope="module")
def yolo9000(data):
    return seeded_yolo9000(data / "darknet-cfg", size=96)


def test_yolo9000_agrees_with_the_reference(yolo9000, data, tmp_path):
    folder, spec = data / "darknet-cfg", yolo9000.spec
    cfg = export_darknet(yolo9000, tmp_path / "m.cfg")[0]
    yolort.build(
        plan := tmp_path / "e.plan",
        folder / "yolo9000.cfg",
        cfg.with_suffix(".weights"),
        size=96,
        backend="cpu",
        precision="fp32",
        resize="stretch",
    )
    images, geometry = reference.preprocess([as_frame(PICTURE)], spec.size, "stretch")
    with Detector(plan) as detector, torch.no_grad():
        assert detector.names == read_names(folder / "9k.names")
        for options in {"tree_conf": 0.1}, {"subset": folder / "coco9k.map", "conf": 1e-5, "max_det": 20}:
            boxes, scores = reference.decode(yolo9000(images), spec, settings := detector.settings(**options))
            wanted = tuple(part.numpy() for part in reference.nms(boxes[0], scores[0], geometry[0], settings))
            assert_same_boxes(arrays(detector(PICTURE, **options)), wanted, least=3)


@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="tensorrt_rtx is not installed")
def test_yolo9000_keeps_its_names_in_a_tensorrt_plan(yolo9000, tmp_path):
    yolort.build(tmp_path / "e.plan", yolo9000, backend="tensorrt-rtx")
    assert read_plan(tmp_path / "e.plan").info.spec == yolo9000.spec
