"""Labels go to their own image and their own split, or the ambiguity is named."""

import shutil

import pytest
from support.datasets import BOX, coco_file, labelled, picture, read, voc_xml, write

from yolort import YolortError
from yolort.data.dataset import open_dataset

CAT, HOT_DOG = voc_xml([(0, 5, 5, 30, 30)]), voc_xml([(1, 5, 5, 30, 30)])


def classes(split, root):
    return {str(one.image.relative_to(root)): [split.names[k] for k in one.class_id] for one in split.samples}


def sizes(root):
    dataset = open_dataset(root)
    return {name: len(dataset.read(name).samples) for name in dataset.readers}


def two_cameras(root, xml="Annotations/{}/0.xml", image="JPEGImages/{}/0.jpg"):
    for camera, text in ("cam1", CAT), ("cam2", HOT_DOG):
        write(root / xml.format(camera), text)
        picture(root / image.format(camera))
    return {image.format("cam1"): ["cat"], image.format("cam2"): ["hot dog"]}


@pytest.mark.parametrize(
    ("layout", "listed"),
    [
        ((), None),
        ((), "cam1/0\ncam2/0\n"),
        ((), "CAM1\\0.jpg\r\n./cam2/0\r\n"),
        (("{}/xml/0.xml", "{}/img/0.jpg"), None),
        (("Annotations/{}/day/0.xml", "JPEGImages/{}/day/0.jpg"), "cam1/day/0\ncam2/day/0\n"),
    ],
)
def test_voc_matches_by_relative_path(tmp_path, layout, listed):
    expected = two_cameras(tmp_path, *layout)
    if listed:
        write(tmp_path / "ImageSets/Main/default.txt", listed)
    assert classes(read(tmp_path), tmp_path) == expected


@pytest.mark.parametrize("gone", ["JPEGImages/cam2", "JPEGImages/cam2/0.jpg", "Annotations/cam2"])
def test_voc_takes_no_namesake_for_a_missing_file(tmp_path, gone):
    two_cameras(tmp_path)
    write(tmp_path / "ImageSets/Main/default.txt", "cam2/0\ncam1/0\n")
    shutil.move(tmp_path / gone, tmp_path / ".gone")
    split = read(tmp_path)
    assert classes(split, tmp_path) == {"JPEGImages/cam1/0.jpg": ["cat"]}
    assert [note.dropped for note in split.notes] == [True]


def test_an_ambiguous_stem_is_refused(tmp_path):
    two_cameras(tmp_path / "set")
    write(tmp_path / "set/ImageSets/Main/train.txt", "0\n")
    with pytest.raises(YolortError, match=r"train\.txt:1: could mean .*cam1.* or .*cam2"):
        read(tmp_path / "set")
    two_cameras(tmp_path / "one xml", xml="Annotations/0.xml")
    with pytest.raises(YolortError, match=r"0\.xml: could label .*cam1.* or .*cam2"):
        read(tmp_path / "one xml")
    two_cameras(tmp_path / "one image", image="JPEGImages/0.jpg")
    with pytest.raises(YolortError, match=r"0\.jpg: could be labelled by"):
        read(tmp_path / "one image")
    for folder in "train", "val":
        picture(tmp_path / f"yolo/{folder}/0.jpg")
    write(tmp_path / "yolo/labels/0.txt", BOX)
    with pytest.raises(YolortError, match=r"0\.txt: could label .*train.* or .*val"):
        read(tmp_path / "yolo")


@pytest.mark.parametrize("need_images", [True, False])
@pytest.mark.parametrize("val_folder", ["images/val", "images/extra"])
def test_a_missing_image_is_not_taken_from_another_split(tmp_path, val_folder, need_images):
    picture(tmp_path / "images/train/1.jpg")
    picture(tmp_path / val_folder / "2.jpg")
    coco_file(tmp_path / "annotations/instances_train.json", ["1.jpg"])
    coco_file(tmp_path / "annotations/instances_val.json", ["1.jpg", "2.jpg"])
    val = open_dataset(tmp_path).read("val", need_images)
    assert [*classes(val, tmp_path)] == [f"{val_folder}/2.jpg"]
    assert ["'1.jpg' is not there" in note.what for note in val.notes] == [True]


def test_splits_may_share_a_folder_that_is_named_after_one(tmp_path):
    for split, name in ("train", "1.jpg"), ("val", "2.jpg"):
        picture(tmp_path / "train2017" / name)
        coco_file(tmp_path / f"annotations/{split}.json", [name])
    assert sizes(tmp_path) == {"train": 1, "val": 1}


@pytest.mark.parametrize("written", [["cam2/0.jpg", "cam1/0.jpg"], ["C:\\old\\cam2\\0.jpg", "C:\\old\\cam1\\0.jpg"]])
def test_a_missing_image_is_not_taken_from_another_folder(tmp_path, written):
    picture(tmp_path / "images/cam1/0.jpg")
    split = read(coco_file(tmp_path / "result.json", written))
    assert len(split.samples) == 1
    assert [note.where.endswith("image 0") for note in split.notes] == [True]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["bus", "car", "train"], {"all": 3}),
        (["bus", "test tube", "train"], {"all": 3}),
        (["train/bus", "train/train", "valid/train"], {"train": 2, "val": 1}),
        (["train", "val", "spare"], {"train": 1, "val": 1, "other": 1}),
        (["obj_Train_data", "obj_Test_data"], {"train": 1, "test": 1}),
        (["my_train_set/train", "my_train_set/val"], {"train": 1, "val": 1}),
    ],
)
@pytest.mark.parametrize("kind", ["yolo", "voc"])
def test_folders_are_splits_only_if_their_siblings_are(tmp_path, folders, expected, kind):
    for folder in folders:
        picture(tmp_path / folder / "a.jpg")
        write(tmp_path / folder / ("a.xml" if kind == "voc" else "a.txt"), CAT if kind == "voc" else BOX)
    assert sizes(tmp_path) == expected


def test_fiftyones_own_labels_come_before_its_copy_of_cocos(tmp_path):
    for folder, split in ("train", "train"), ("validation", "val"):
        picture(tmp_path / folder / "data/a.jpg")
        coco_file(tmp_path / folder / "labels.json", ["a.jpg"])
        coco_file(tmp_path / f"raw/instances_{split}2017.json", ["a.jpg", "not downloaded.jpg"])
    val = open_dataset(tmp_path).read("val")
    assert (classes(val, tmp_path), val.notes) == ({"validation/data/a.jpg": ["cat"]}, [])


def test_a_data_file_whose_lists_were_never_written(tmp_path, caplog):
    labelled(tmp_path / "obj/a.jpg")
    write(tmp_path / "obj.names", "pen\n")
    entry = write(tmp_path / "obj.data", "train = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n")
    assert classes(read(entry), tmp_path) == classes(read(tmp_path), tmp_path) == {"obj/a.jpg": ["pen"]}
    assert "obj.data:1: the list 'data/train.txt' is not there" in caplog.text
    write(tmp_path / "train.txt", "data/obj/a.jpg\n")
    assert sizes(entry) == {"train": 1}
