"""The datasets that `--labels` writes, as other tools and yolort itself read them."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from support import datasets

import yolort
from yolort.data.dataset import open_dataset
from yolort.data.formats.annotations import Annotation
from yolort.data.formats.writers import WRITERS, EncodedImage
from yolort.images import builtin_images, image_size

PHOTO = builtin_images()[0]
STEMS = ["a", "inner/a", "my photo (1)", "v1.2", "猫", "deeper/inner/a"]
formats = pytest.mark.parametrize("kind", WRITERS)


def written(root, kind, stems=STEMS, names=("ant", "bee", "cat")):
    """The box of image number k starts at x = k."""
    writer = WRITERS[kind](root, names)
    for k, stem in enumerate(stems):
        boxes = [Annotation(k % len(names), [k, 0, 50, 50])]
        writer.add(stem, EncodedImage(PHOTO.read_bytes(), ".jpg", image_size(PHOTO), boxes))
    writer.close()
    return writer


@formats
def test_names_and_folders_are_kept_and_a_rerun_adds_nothing(tmp_path, kind):
    folder = tmp_path / written(tmp_path, kind)._IMAGES
    assert written(tmp_path, kind).added == 0
    dataset = open_dataset(tmp_path)
    split = dataset.read("all")
    assert [sample.image for sample in split.samples] == [folder / f"{stem}.jpg" for stem in STEMS]
    assert [round(sample.xyxy[0, 0]) for sample in split.samples] == list(range(len(STEMS)))
    assert split.notes + dataset.notes == []


@formats
def test_names_that_a_list_cannot_hold_are_changed(tmp_path, kind):
    stems = ["#1", ".hidden", "two\nlines", "back\\slash", " padded ", "../up", "set/images/cam/a", "caf\udce9"]
    written(tmp_path / "set", kind, stems)
    split = open_dataset(tmp_path / "set").read("all")
    assert ([round(sample.xyxy[0, 0]) for sample in split.samples], split.notes) == (list(range(len(stems))), [])
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@formats
@pytest.mark.parametrize("split", [None, "all"])
def test_val_scores_every_image(tiny_plan, tmp_path, kind, split):
    written(tmp_path, kind)
    assert yolort.evaluate(tiny_plan, tmp_path, split)["images"] == len(STEMS)


def test_all_joins_splits_whose_classes_differ(tmp_path):
    for split, class_id in ("train", 1), ("val", 0):
        datasets.picture(tmp_path / split / f"{split}.jpg")
        datasets.write(tmp_path / split / f"{split}.xml", datasets.voc_xml([(class_id, 1, 1, 50, 50)]))
    joined = open_dataset(tmp_path).read("all")
    found = {sample.image.stem: joined.names[sample.class_id[0]] for sample in joined.samples}
    assert found == {"train": "hot dog", "val": "cat"}


def test_yolo_has_a_subset_folder_and_two_separate_splits(tmp_path):
    def lists():
        description = yaml.safe_load((tmp_path / "data.yaml").read_text())
        assert description.keys() == {"train", "val", "names"}  # "path" would be taken from the working folder
        return [(tmp_path / description[key]).read_text().splitlines() for key in ("train", "val")]

    written(tmp_path, "yolo", STEMS[:3])
    trained, _ = lists()
    written(tmp_path, "yolo")
    train, val = lists()
    assert train + val == [f"./images/train/{stem}.jpg" for stem in STEMS]
    assert val
    assert set(val).isdisjoint(trained)
    assert all((tmp_path / Path(line.replace("/images/", "/labels/")).with_suffix(".txt")).is_file() for line in train)

    description = tmp_path / "data.yaml"
    description.write_text(description.read_text().partition("\n")[2])
    assert len(open_dataset(tmp_path).read("val").samples) == len(val)


@pytest.mark.parametrize("names", [["a: b", "c"], ["#1", "c"], ["c", "c"]])
def test_voc_classes_that_a_label_map_cannot_hold(tmp_path, names):
    written(tmp_path, "voc", names=names)
    assert not (tmp_path / "labelmap.txt").exists()
    assert json.loads((tmp_path / "dataset_meta.json").read_text()) == {"labels": names}
    assert ElementTree.parse(tmp_path / "Annotations/a.xml").findtext("object/name") == names[0]
    assert written(tmp_path, "voc", names=names).kept == len(STEMS)
