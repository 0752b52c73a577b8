"""`val` scores no image that was trained on, unless its split is named."""

import json
import shutil

import pytest
from support.datasets import labelled, write

import yolort
from yolort import YolortError
from yolort.core.plan import record_path
from yolort.data.dataset import open_dataset
from yolort.data.duplicates import fingerprint
from yolort.evaluation.leakage import images_to_score, plan_fingerprints
from yolort.models.checkpoint import read_checkpoint, save_checkpoint
from yolort.models.load import training_fingerprints


def photos(folder, count=20, first=0):
    for number in range(first, first + count):
        labelled(folder / f"{number}.jpg")
    write(folder / "classes.txt", "cat\n")
    return folder


def scored(data, trained_on=(), split=None):
    return {one.image.name for one in images_to_score(open_dataset(data), split, 0, trained_on, ["cat"]).samples}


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
    assert len(scored(tmp_path, None)) == 20
    assert "no validation split" not in caplog.text


def fingerprints(split):
    return sorted(fingerprint(sample.image) for sample in split.samples)


def test_a_folder_with_no_splits(tmp_path):
    data = photos(tmp_path / "a")
    other = photos(tmp_path / "b", first=20)
    assert len(scored(data)) == 20
    assert scored(data, trained_on=None) == held_out(data)
    trained_on = fingerprints(open_dataset(data).for_training(seed=5)[0])
    assert scored(data, trained_on) == held_out(data, seed=5) != held_out(data)
    assert len(scored(other, trained_on)) == 20
    with pytest.raises(YolortError, match=r"trained on every labelled image.*--split all"):
        scored(data, fingerprints(open_dataset(data).read("all")))


@pytest.mark.slow
def test_a_moved_checkpoint_knows_its_images_and_those_that_it_started_from(tiny_files, tmp_path, monkeypatch):
    monkeypatch.chdir(photos(tmp_path / "a"))
    options = {"epochs": 1, "seed": 5, "device": "cpu", "precision": "fp32"}
    for _ in range(2):  # the first run's own images do not join the dataset
        run = yolort.train(".", tiny_files[0], **options)
        report = json.loads((run.folder / "dataset.json").read_text())
        assert (report["train"]["images"], report["val"]["images"]) == (17, 3)
    assert yolort.train(".", resume=True, device="cpu").folder == run.folder
    moved = shutil.move(run.best, tmp_path / "moved.safetensors")
    assert scored(".", training_fingerprints(moved)) == held_out(".", seed=5)
    yolort.build(tmp_path / "engine.plan", moved, backend="cpu", precision="fp32")
    losses = yolort.evaluate(tmp_path / "engine.plan", ".", loss="default")["loss_by_image"]
    assert {row["image"].rpartition("/")[2] for row in losses} == held_out(".", seed=5)
    tuned = yolort.train(photos(tmp_path / "b", first=20), moved, **options)
    assert scored(".", training_fingerprints(tuned)) == held_out(".", seed=5)
    assert len(training_fingerprints(None, tuned.folder / "last.safetensors")) == 34


def test_a_checkpoint_without_fingerprints_takes_them_from_its_folder(tiny_files, tmp_path):
    save_checkpoint(yolort.load_model(tiny_files[0]), tmp_path / "best.safetensors", extra={"scores": {}})
    assert training_fingerprints(tmp_path) is None
    write(tmp_path / "trained-on.sha256", "0123\nabcd\n")
    assert training_fingerprints(tmp_path) == ["0123", "abcd"]
    assert training_fingerprints(tiny_files[0]) == []


def test_a_run_without_fingerprints_resumes_and_gains_them(tiny_files, tmp_path):
    data = photos(tmp_path / "data")
    last = yolort.train(data, tiny_files[0], out=tmp_path / "run", epochs=1, device="cpu").folder / "last.safetensors"
    model, tensors, extra = read_checkpoint(last)
    wanted = extra.pop("trained_on")
    del extra["settings"]["bits"]
    save_checkpoint(model, last, tensors, extra)
    yolort.train(data, out=last.parent, resume=True, device="cpu")
    assert training_fingerprints(last) == wanted


def test_a_plan_without_fingerprints_says_that_it_cannot_tell(tiny_plan, tmp_path, caplog):
    plan = shutil.copy(tiny_plan, tmp_path / "a.plan")
    record = json.loads(record_path(tiny_plan).read_text())
    record_path(plan).write_text(json.dumps(record | {"trained_on": ["0123"]}))
    assert (plan_fingerprints(plan), caplog.text) == (["0123"], "")
    record.pop("trained_on", None)
    record_path(plan).write_text(json.dumps(record))
    assert yolort.evaluate(plan, photos(tmp_path / "data"))["images"] == 20
    assert "cannot tell" in caplog.text
