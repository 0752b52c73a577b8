"""Values that could be misread give the right box and class, or a message."""

import json

import pytest
from PIL import Image
from support.datasets import BOX, coco_file, contents, labelled, picture, read, voc_xml, write

from yolort import YolortError


@pytest.mark.parametrize("ids", [(1, 0), (7, 2)])
def test_label_studios_ids_come_from_its_notes(tmp_path, ids):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", f"{ids[0]} .5 .5 .2 .2")
    write(tmp_path / "classes.txt", "dog\ncat\n")
    categories = [{"id": ids[0], "name": "dog"}, {"id": ids[1], "name": "cat"}]
    write(tmp_path / "notes.json", json.dumps({"categories": categories}))
    split = read(tmp_path)
    assert (split.names, split.samples[0].class_id.tolist()) == (("cat", "dog"), [1])
    write(tmp_path / "classes.txt", "dog\nlynx\n")
    with pytest.raises(YolortError, match=r"names other classes than .*notes\.json"):
        read(tmp_path)


def test_label_studio_states_the_stored_size_of_an_upright_picture(tmp_path):
    (exif := Image.Exif())[274] = 6
    picture(tmp_path / "images/a.jpg", exif=exif)
    coco_file(tmp_path / "result.json", ["images/a.jpg"], (10, 60, 20, 35), info={"contributor": "Label Studio"})
    split = read(tmp_path)
    assert (split.samples[0].size, contents(split), split.notes) == ((80, 100), {"a": [(0, 10, 60, 30, 95)]}, [])


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(0, (30, 35, 70, 45)), (90, (45, 20, 55, 60)), (-180, (30, 35, 70, 45)), (30, (30.18, 25.67, 69.82, 54.33))],
)
def test_a_turned_rectangle_gives_the_box_around_it(tmp_path, degrees, expected):
    picture(tmp_path / "coco/a.jpg")
    coco_file(tmp_path / "coco/a.json", ["a.jpg"], (30, 35, 40, 10), {"attributes": {"rotation": degrees}})
    picture(tmp_path / "voc/a.jpg")
    turn = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes></object>"
    write(tmp_path / "voc/a.xml", voc_xml([(0, 30, 35, 70, 45)]).replace("</object>", turn))
    for kind in "coco", "voc":
        assert read(tmp_path / kind).samples[0].xyxy[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .5 .5 .2 .4 0.91 3", "score id"),
        ("0 .5 .5 .2 .4 0.91 1", "score id"),
        ("0 .5 .5 .2 .4 0.91 3.0", "a score, an id"),
        ("0 .5 .5 .2 .4 0.91", "no score or id"),
        ("0 .5 .5 .2 .4 .4 .4 2 .6 .6 2", "keypoints"),
        ("0 30 40 60 80", "look like pixels"),
        ("0 10 10 50 10 50 40 10 40", "look like pixels"),
    ],
)
def test_other_columns_and_units_are_refused(tmp_path, line, message):
    labelled(tmp_path / "a.jpg", line)
    with pytest.raises(YolortError, match=rf"a\.txt:1: .*{message}"):
        read(tmp_path)


def test_fractions_in_a_format_of_pixels_are_refused(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(YolortError, match="look like fractions"):
        read(coco_file(tmp_path / "labels.json", ["a.jpg"], (0.1, 0.1, 0.5, 0.5)))


def test_a_yaml_file_with_a_class_count_and_no_names(tmp_path):
    labelled(tmp_path / "train/a.jpg")
    entry = write(tmp_path / "data.yaml", "train: train\nnc: 3\n")
    for given in entry, tmp_path:
        assert (read(given).names, read(given).named) == (("0", "1", "2"), False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: train\nnames:\n  0: cat\n  1: dog\n  1: elk\n", r"data\.yaml:5: .*'1' is given twice"),
        ("train: train\ntrain: more\nnames: [cat]\n", "'train' is given twice"),
        ("val: train\nvalid: more\nnames: [cat]\n", "both 'val' and 'valid'"),
    ],
)
def test_a_repeated_key_is_refused(tmp_path, text, message):
    labelled(tmp_path / "train/a.jpg")
    with pytest.raises(YolortError, match=message):
        read(write(tmp_path / "data.yaml", text))


def test_a_repeated_box_or_image_counts_once(tmp_path):
    labelled(tmp_path / "a.jpg", f"{BOX}\n0 0.50 0.50 0.20 0.20\n1 .5 .5 .2 .2\n")
    split = read(write(tmp_path / "train.txt", "a.jpg\n./a.jpg\n"))
    assert contents(split) == {"a": [(0, 40, 32, 60, 48), (1, 40, 32, 60, 48)]}
    places = [(note.where.rpartition("/")[2], note.dropped) for note in split.notes]
    assert places == [("a.txt:2", True), ("train.txt:2", True)]
