"""`val` scores no image that was trained on, unless its split is named."""

import json

import pytest
from support.datasets import labelled, write

import yolort
from yolort import YolortError
from yolort.data.dataset import open_dataset
from yolort.evaluation.leakage import images_to_score, record_training_images


def photos(folder, count=20, first=0):
    for number in range(first, first + count):
        labelled(folder / f"{number}.jpg")
    write(folder / "classes.txt", "cat\n")
    return folder


def scored(data, checkpoint=None, split=None):
    return {one.image.name for one in images_to_score(open_dataset(data), split, 0, checkpoint, ["cat"]).samples}


def held_out(data, seed=0):
    return {sample.image.name for sample in open_dataset(data).for_training(seed)[1].samples}


@pytest.mark.parametrize("key", ["val", "test"])
def test_a_split_that_repeats_the_training_images(tmp_path, key):
    photos(tmp_path / "images")
    entry = write(tmp_path / "data.yaml", f"train: images\n{key}: images\nnames: [cat]\n")
    assert (len(scored(entry)), len(scored(entry, split=key))) == (3, 20)
    assert scored(entry) == held_out(entry)


def test_a_test_split_that_shares_some_images(tmp_path):
    photos(tmp_path / "train")
    photos(tmp_path / "test", 4, first=18)
    assert scored(tmp_path) == {"20.jpg", "21.jpg"}


def test_a_lone_validation_split_is_scored_whole(tmp_path, caplog):
    caplog.set_level("INFO", "yolort")
    photos(tmp_path / "val")
    assert len(scored(tmp_path, tmp_path / "best.safetensors")) == 20
    assert "no validation split" not in caplog.text


def test_a_folder_with_no_splits(tmp_path):
    data, other, checkpoint = photos(tmp_path / "a"), photos(tmp_path / "b", first=20), tmp_path / "best.safetensors"
    assert len(scored(data)) == 20
    assert scored(data, checkpoint) == held_out(data)
    record_training_images(tmp_path, open_dataset(data).for_training(seed=5)[0])
    assert scored(data, checkpoint) == held_out(data, seed=5) != held_out(data)
    assert len(scored(other, checkpoint)) == 20
    record_training_images(tmp_path, open_dataset(data).read("all"))
    with pytest.raises(YolortError, match=r"trained on every labelled image.*--split all"):
        scored(data, checkpoint)


def test_train_build_and_val_in_a_bare_folder(cli, tiny_files, tmp_path, monkeypatch):
    monkeypatch.chdir(photos(tmp_path))
    for _ in range(2):
        run = yolort.train(".", tiny_files[0], epochs=1, seed=5, device="cpu", precision="fp32")
        report = json.loads((run.folder / "dataset.json").read_text())
        assert (report["train"]["images"], report["val"]["images"]) == (17, 3)
    assert yolort.train(".", resume=True, device="cpu").folder == run.folder
    yolort.build("engine.plan", backend="cpu", precision="fp32")
    result = json.loads(cli("val", "engine.plan", ".", "--loss", "--json", "-").out)
    assert {row["image"].rpartition("/")[2] for row in result["loss_by_image"]} == held_out(".", seed=5)
