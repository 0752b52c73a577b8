"""Each format, as its tools write it and as people then move and save it."""

import json
import os

import pytest
from PIL import Image
from support.datasets import (
    BOXES,
    NAMES,
    bare_folder,
    coco,
    contents,
    darknet,
    one_line,
    picture,
    read,
    roboflow,
    ultralytics,
    voc,
    voc_with_sets,
    voc_xml,
    write,
)

from yolort.common.errors import YolortError
from yolort.data.dataset import open_class_folders, open_dataset


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("make", [voc, voc_with_sets, coco, darknet, roboflow, ultralytics, bare_folder, one_line])
def test_every_format_gives_the_same_boxes(tmp_path, make, windows):
    root = tmp_path / "images" / "données 猫"
    entry = make(root)
    for path in root.rglob("*"):
        if windows and path.is_file() and path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    for given in (entry, root):
        split = read(given)
        assert (split.names, contents(split), split.notes) == (NAMES, BOXES, [])


def test_voc_by_its_annotations_folder_or_one_list(tmp_path):
    voc_with_sets(tmp_path)
    assert contents(read(tmp_path / "xml files")) == BOXES
    assert contents(read(tmp_path / "ImageSets/Main/train.txt")) == BOXES


def test_faults_are_reported_by_file_and_line(tmp_path):
    bare_folder(tmp_path)
    lines = "0 .5 .5 0 .2", "", "2 .5 .5 .2 .2", "0 .9 .5 .4 .5", "0 3 3 .1 .1", "1 nan .5 .1 .1", "1 .1 .1 .5 .1 .3 .5"
    labels = write(tmp_path / "labels/a.txt", "\n".join(lines))
    (tmp_path / "labels/c.txt").unlink()
    write(tmp_path / "images/d.jpg", "<html>")
    write(tmp_path / "labels/d.txt", "0 .5 .5 .2 .2")
    split = read(tmp_path)
    assert contents(split) == BOXES | {"a": [(0, 70, 20, 100, 60), (1, 10, 8, 50, 40)]}
    expected = [
        (f"{labels}:1", "no area"),
        (f"{labels}:3", "class 2 is outside 0 to 1"),
        (f"{labels}:4", "clipped"),
        (f"{labels}:5", "lies outside"),
        (f"{labels}:6", "not a finite number"),
        (f"{labels}:7", "polygon"),
        (str(tmp_path / "images/c.jpg"), "no label file"),
        (str(tmp_path / "images/d.jpg"), "not a readable image"),
    ]
    assert [note.where for note in split.notes] == [where for where, _ in expected]
    assert all(words in note.what for note, (_, words) in zip(split.notes, expected, strict=True))


def test_voc_difficult_resized_turned_and_unlabelled_images(tmp_path):
    voc(tmp_path)
    write(tmp_path / "xml files/a.xml", voc_xml([(0, 20, 40, 100, 120), (1, 5, 5, 5, 9)], (200, 160), difficult=1))
    exif = Image.Exif()
    exif[0x0112] = 6
    for stem, labelled in (("upright", (80, 100)), ("stored", (100, 80))):
        picture(tmp_path / f"photos/{stem}.jpg", exif=exif)
        write(tmp_path / f"xml files/{stem}.xml", voc_xml([(0, 0, 0, 80, 70)], labelled))
    picture(tmp_path / "photos/z.jpg")
    split = read(tmp_path)
    assert contents(split) == BOXES | {"a": [(0, 10, 20, 50, 60)], "upright": [(0, 0, 0, 80, 70)]}
    assert split.samples[0].difficult.tolist() == [True]
    assert [(note.where.rpartition("/")[2], note.what.partition(":")[0]) for note in split.notes] == [
        ("a.xml", "boxes scaled"),
        ("a.xml:4", "box dropped"),
        ("stored.xml", "image dropped"),
        ("z.jpg", "image dropped"),
    ]


def test_yaml_names_stay_text(tmp_path):
    write(roboflow(tmp_path / "set"), "train: train/images\nnc:\nnames: [no, 007]\n")
    assert read(tmp_path / "set").names == ("no", "007")


@pytest.mark.parametrize(
    ("make", "file", "text", "message"),
    [
        (bare_folder, "labels/a.txt", "0 .5 .5 .1 .1\n0 .5 .5 .1", r"a\.txt:2: has 4 values"),
        (bare_folder, "labels/a.txt", "cat .5 .5 .1 .1", r"a\.txt:1: 'cat' is not a number"),
        (one_line, "train.txt", "0 a.jpg 100 80 0 1 2 3", r"train\.txt:1: not 'index path"),
        (one_line, "train.txt", "0 a.jpg 100000 80000", "over the limit"),
        (darknet, "obj.names", "cat", r"obj\.data:1: says 2 classes"),
        (darknet, "train.txt", "gone.jpg", r"no boxes.*train\.txt:1"),
        (roboflow, "data.yaml", "train: nowhere/images\nnames: [a]", "'nowhere/images' is not there"),
        (roboflow, "data.yaml", "names: [a\ntrain: b", r"data\.yaml:2: not valid YAML"),
        (roboflow, "data.yaml", "train: train\nnames: &a [*a]", r"data\.yaml"),
        (roboflow, "data.yaml", "train: train\nnames: {0: a, 2: b}", "without gaps"),
        (coco, "annotations/instances_train2017.json", '{"images": []\n,}', r"json:2: not valid JSON"),
        (roboflow, "data.yaml", "train: train\nkpt_shape: [4, 3]\nnames: [a]", "poses"),
        (roboflow, "data.yaml", 'train: train\nnames: [a, "\\e[32mb"]', "not plain text"),
        (darknet, "train.txt", "", r"train\.txt: it lists no images"),
        (coco, "annotations/instances_train2017.json", "[" * 100_000, "nested too deeply"),
        (coco, "annotations/instances_train2017.json", '{"categories": [{"id": 1}]}', r"\[0\] has no 'name'"),
        (voc, "xml files/b.xml", "<annotation>\n<object>", r"b\.xml:2: not valid XML"),
        (voc, "xml files/b.xml", "<annotation>\n<object/></annotation>", r"b\.xml:2: the object has no <name>"),
        (voc, "xml files/b.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]><annotation>&e;</annotation>', "entities"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else None,
)
def test_bad_files_are_named(tmp_path, make, file, text, message):
    entry = make(tmp_path / "set")
    write(tmp_path / "set" / file, text)
    with pytest.raises(YolortError, match=message):
        read(entry)


def test_no_labels_at_all_is_an_error(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(YolortError, match=r"no boxes.*no label file"):
        read(tmp_path)


def test_hold_out_is_seeded_and_keeps_copies_together(tmp_path, caplog):
    for photo in range(20):
        for copy in "xy":
            picture(tmp_path / f"{photo}_jpg.rf.{copy}.jpg")
            write(tmp_path / f"{photo}_jpg.rf.{copy}.txt", "0 .5 .5 .2 .2")
    dataset = open_dataset(tmp_path)
    with caplog.at_level("INFO", "yolort"):
        train, val = dataset.for_training(seed=1)
    assert "holding out 6 images, chosen by seed 1" in caplog.text
    assert len(train.samples) == 34
    assert {name.split(".")[0] for name in contents(train)}.isdisjoint(name.split(".")[0] for name in contents(val))
    assert contents(dataset.for_training(seed=1)[1]) == contents(val) != contents(dataset.for_training(seed=2)[1])


@pytest.mark.parametrize(
    ("path", "split", "images", "boxes", "notes"),
    [
        ("bccd", "trainval", 292, 3941, 2),
        ("coco-val", "val", 206, 1765, 0),
        ("roboflow", "valid", 6, 6, 0),
        ("yolo-mark", "train", 10, 35, 1),
    ],
)
def test_public_datasets(data, path, split, images, boxes, notes):
    summary = open_dataset(data / path).read(split).to_json()
    assert (summary["images"], summary["boxes"], len(summary["notes"])) == (images, boxes, notes)


def test_a_validation_list_that_repeats_the_training_list_is_not_used(data):
    train, val = open_dataset(data / "yolo-mark").for_training()
    assert (len(train.samples), len(val.samples), val.name) == (8, 2, "held-out")


@pytest.mark.parametrize("make", [voc, coco, darknet, roboflow])
def test_a_no_break_space_makes_no_new_class(tmp_path, make):
    make(tmp_path / "set")
    for path in tmp_path.rglob("*"):
        if path.name in ("b.xml", "instances_train2017.json", "obj.names", "data.yaml"):
            write(path, path.read_text().replace("hot dog", "hot\u00a0dog"))
    split = read(tmp_path / "set")
    assert (split.names, contents(split)) == (NAMES, BOXES)


def test_a_file_name_that_is_not_utf8_can_be_reported(tmp_path):
    try:
        picture(bare_folder(tmp_path) / "images" / os.fsdecode(b"caf\xe9.jpg"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert b"no label file" in json.dumps(read(tmp_path).to_json(), ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["train/a.jpg", "test tube/b.jpg"], {"all": {"a": "train", "b": "test tube"}}),
        (["猫/old/a.jpg", "train/b.png", "stray.jpg"], {"all": {"a": "猫", "b": "train"}}),
        (["train/x/a.jpg", "train/y/b.jpg", "Valid/y/c.jpg"], {"train": {"a": "x", "b": "y"}, "val": {"c": "y"}}),
    ],
)
def test_a_folder_for_each_class(tmp_path, files, expected):
    for file in files:
        picture(tmp_path / file)
    dataset = open_class_folders(tmp_path)
    splits = [dataset.read(name) for name in dataset.readers]
    assert {s.name: {one.image.stem: s.names[one.class_id[0]] for one in s.samples} for s in splits} == expected
    assert sum(len(split.notes) for split in splits) == files.count("stray.jpg")


def test_images_in_no_class_folder_are_an_error(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(YolortError, match="a folder of its name"):
        open_class_folders(tmp_path)
