"""Every image and label file is used or reported, and no photo is both trained on and validated on."""

import json
import shutil
from pathlib import Path

import pytest
from support.datasets import BOX, bare_folder, coco_file, labelled, picture, read, roboflow, voc_with_sets, write

from yolort import YolortError
from yolort.data.dataset import NoLabelsError, open_class_folders, open_dataset


def unused(path):
    return {Path(note.where).name: note.what for note in open_dataset(path).notes}


def test_the_command_names_every_split_and_counts_what_is_left(cli, tmp_path):
    write(roboflow(root := tmp_path / "set"), "train: train/images\ntest: gone\nnames: [a, b]\n")
    for name in "xy":
        write(root / f"train/labels/{name}.txt", BOX)
    write(root / "train/images/raw.CR2", "")
    write(root / "README.txt", "Exported in 2024\n")
    picture(root / "extra/z.jpg")
    outcome = cli("anchors", root, "-k", 1, "--json", "-")
    assert "Splits: train (3 images), test (0 images)" in outcome.err
    assert "test: cannot be read" in outcome.err
    assert f"2 files, such as {root}/train/labels/x.txt: not used: labels with no image" in outcome.err
    reported = [Path(note["where"]).name for note in json.loads(outcome.out)["notes"]]
    assert reported == ["test", "z.jpg", "raw.CR2", "x.txt", "y.txt"]


def test_files_that_no_list_names_are_reported(tmp_path):
    picture(voc_with_sets(tmp_path / "voc") / "photos/unlisted.png")
    assert [*unused(tmp_path / "voc")] == ["unlisted.png", "unlisted.xml"]
    for name in "ab":
        picture(tmp_path / f"coco/images/{name}.jpg")
    assert [*unused(coco_file(tmp_path / "coco/labels.json", ["a.jpg"]))] == ["b.jpg"]


def test_a_runs_pictures_are_not_data(tmp_path):
    picture(bare_folder(tmp_path / "boxes") / "batch.jpg")
    picture(tmp_path / "classes/cat/a.jpg")
    for run in tmp_path / "boxes/runs/boxes", tmp_path / "classes/runs/classes":
        write(run / "last.safetensors", "")
        for name in "batch.jpg", "predictions.jpg", "curves.png":
            picture(run / name)
    assert sorted(sample.image.stem for sample in read(tmp_path / "boxes").samples) == ["a", "b", "batch", "c"]
    assert set(unused(tmp_path / "boxes").values()) == {"not used: an image that a training run wrote"}
    assert open_class_folders(tmp_path / "classes").read("all").names == ("cat",)


@pytest.mark.parametrize(
    ("file", "text", "has_labels"),
    [
        ("README.txt", "Photos of the yard", False),
        ("a.txt", "", False),
        ("a.json", '{"exposure": 3}', False),
        ("a.txt", "0 .5 .5", True),
        ("a.txt", "cat .5 .5 .2 .2", True),
        ("elsewhere/b.txt", BOX, True),
        ("a.json", '{"shapes": [{"label": "cat"}]}', True),
        ("a.xml", "<annotation><object>", True),
    ],
)
def test_no_labels_is_told_from_wrong_labels(tmp_path, file, text, has_labels):
    picture(tmp_path / "a.jpg")
    write(tmp_path / file, text)
    with pytest.raises(YolortError) as caught:
        read(tmp_path)
    assert isinstance(caught.value, NoLabelsError) != has_labels


def test_labels_may_lie_outside_the_given_folder(tmp_path):
    assert len(read(bare_folder(tmp_path) / "images").samples) == 3


def test_a_validation_folder_that_is_a_copy_is_not_used(tmp_path):
    for number in range(10):
        labelled(tmp_path / f"train/{number}.jpg")
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    train, val = open_dataset(tmp_path).for_training()
    assert (len(train.samples), len(val.samples), val.name) == (8, 2, "held-out")
    for number in range(10):
        picture(tmp_path / f"val/{number}.jpg", (64, 64))
    assert [len(split.samples) for split in open_dataset(tmp_path).for_training()] == [10, 10]


def darkmark(root):
    """Ten photos, each with a resized copy, two tiles and a zoom. Returns each copy's photo."""
    photos, logs = {}, {"resize": "", "tiles": "", "zoom": ""}
    for number in range(10):
        labelled(root / f"set 1/photo {number}.jpg")
        photo = f"/home/old/set 1/photo {number}.jpg [100x80]"
        for kind in "resize", "tiles", "tiles", "zoom":
            labelled(root / (copy := f"darkmark_image_cache/{kind}/{len(photos):08}.png"))
            photos[root / copy] = number
            between = "[2x1] -> [50x80]\n#0:" if kind == "tiles" else ""
            logs[kind] += f"#0: {photo} -> {between} /home/old/{copy} [100x80]\n"
    for kind, name in ("resize", "resized"), ("tiles", "tiles"), ("zoom", "zoom"):
        write(root / f"darkmark_image_cache/{kind}/{name}.txt", "WARNING: several threads write here.\n" + logs[kind])
    write(root / "set.data", "train = /home/old/set_train.txt\nvalid = /home/old/set_valid.txt\n")
    return photos


@pytest.mark.parametrize("own_split", [False, True])
def test_darkmarks_copies_of_a_photo_stay_together(tmp_path, own_split):
    photos = darkmark(tmp_path)
    lines = [f"/home/old/{copy.relative_to(tmp_path)}" for copy in photos]
    write(tmp_path / "set_valid.txt", "\n".join(lines[::5] if own_split else lines))
    write(tmp_path / "set_train.txt", "\n".join(line for line in lines if not own_split or line not in lines[::5]))
    train, val = open_dataset(tmp_path).for_training()
    assert (len(train.samples), len(val.samples)) == (32, 8)
    assert {photos[one.image] for one in train.samples}.isdisjoint(photos[one.image] for one in val.samples)


def test_darkmarks_copies_without_their_logs(tmp_path):
    lines = "\n".join(map(str, darkmark(tmp_path)))
    for log in tmp_path.glob("darkmark_image_cache/*/[a-z]*.txt"):
        log.unlink()
    assert {sample.image.parent.name for sample in read(tmp_path).samples} == {"set 1"}
    train, val = open_dataset(write(tmp_path / "set_train.txt", lines)).for_training()
    assert {sample.image.parent.name for sample in train.samples + val.samples} == {"resize"}
    assert sum(note.dropped for note in train.notes) == 30
