"""Folders as labelling tools, scanners and shells leave them."""

import numpy as np
import pytest
from PIL import Image
from support.datasets import bare_folder, darknet, picture, read, write

from yolort import YolortError
from yolort.data.dataset import open_dataset
from yolort.images import image_size, read_rgb
from yolort.metrics.classes import match_classes


def labelled(folder, names, lines="0 0.5 0.5 0.2 0.2\n"):
    picture(folder / "a.jpg")
    write(folder / "a.txt", lines)
    if names:
        write(folder / "classes.txt", "\n".join(names))


def test_label_studios_notes_are_not_taken_for_coco(tmp_path):
    write(bare_folder(tmp_path) / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    assert tuple(read(tmp_path).names) == ("cat", "hot dog")


def test_each_split_has_its_own_classes_txt(tmp_path):
    labelled(tmp_path / "train", ["cat", "dog"])
    labelled(tmp_path / "val", ["dog", "cat"])
    assert match_classes(["cat", "dog"], open_dataset(tmp_path).read("val")).samples[0].class_id.tolist() == [1]
    labelled(tmp_path / "train/monday", ["cat"])
    assert tuple(read(tmp_path).names) == ("cat", "dog")
    labelled(tmp_path / "train/tuesday", ["dog"])
    with pytest.raises(YolortError, match="tuesday: its labels number the classes otherwise"):
        read(tmp_path)


def test_a_utf_16_list_is_refused_and_not_passed_over(tmp_path):
    darknet(tmp_path).unlink()
    (tmp_path / "train.txt").write_text((tmp_path / "train.txt").read_text(), "utf-16")
    with pytest.raises(YolortError, match=r"train\.txt: not UTF-8"):
        read(tmp_path)


def test_a_dataset_with_no_names_is_matched_by_number_to_a_model_of_digits(tmp_path):
    labelled(tmp_path, None)
    assert match_classes(["1", "2", "0"], read(tmp_path)).samples[0].class_id.tolist() == [0]


@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".png", ".webp"])
def test_a_turned_picture_has_its_upright_size(suffix, tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.zeros((20, 30, 3), np.uint8)).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert (image_size(path), read_rgb(path).shape) == ((20, 30), (30, 20, 3))
