"""Damaged, hostile and large datasets."""

import re
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import datasets
from support.datasets import picture, read, write

from yolort.common.errors import YolortError
from yolort.data.image_cache import ImageCache

ODD_TOKENS = [
    *rb"""nan inf -inf 1e400 1e308 -1e308 1e-320 -1 0 0.5 1,5 99999999999999999999 null true [] {} [[1]] {"a":1} "" ' "
    \ud800 "\ud800" "\0" .. / ~ * &a *a ? : - # = < > <object/> &amp; &#0; !!binary""".split(),
    *(b"", b" ", b"\n", b"\0", b"\xff", b"x" * 5000, b"9" * 5000, "猫²".encode()),
]
EDITS = st.lists(st.tuples(st.integers(0, 2000), st.sampled_from(ODD_TOKENS) | st.binary(max_size=4)), max_size=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "file"),
    [
        (datasets.bare_folder, "labels/a.txt"),
        (datasets.darknet, "obj.data"),
        (datasets.darknet, "train.txt"),
        (datasets.one_line, "train.txt"),
        (datasets.voc, "xml files/a.xml"),
        (datasets.voc_with_sets, "ImageSets/Main/train.txt"),
        (datasets.coco, "annotations/instances_train2017.json"),
        (datasets.roboflow, "data.yaml"),
        (datasets.ultralytics, "pets.yml"),
    ],
)
def test_a_mangled_file_gives_sound_boxes_or_a_message(tmp_path, make, file):
    entry, path = make(tmp_path / "set"), tmp_path / "set" / file
    tokens = re.findall(rb'"[^"]*"|[\w.]+|\s+|.', path.read_bytes())

    accepted = set()

    @settings(max_examples=200)
    @given(EDITS)
    def check(edits):
        changed = {position % len(tokens): token for position, token in edits}
        path.write_bytes(b"".join(changed.get(position, token) for position, token in enumerate(tokens)))
        try:
            split = read(entry)
        except YolortError:
            return
        accepted.add(path.read_bytes())
        for sample in split.samples:
            low, high = sample.xyxy[:, :2], sample.xyxy[:, 2:]
            assert ((low >= 0) & (low < high) & (high <= sample.size)).all()
            assert set(sample.class_id.tolist()) <= set(range(len(split.names)))

    check()
    assert len(accepted) >= 5


@pytest.fixture(scope="module")
def opened():
    """The names of the files that Python opens. An audit hook cannot be removed, so it is switched off."""
    names, listening = [], [True]
    sys.addaudithook(lambda event, details: listening and event == "open" and names.append(str(details[0])))
    yield names
    listening.clear()


@pytest.mark.parametrize(
    ("make", "file", "text"),
    [
        (
            datasets.voc,
            "xml files/a.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "{}">]><annotation><filename>&e;</filename></annotation>',
        ),
        (datasets.voc, "xml files/a.xml", '<!DOCTYPE a [<!ENTITY % e SYSTEM "{}"> %e;]><annotation/>'),
        (datasets.voc, "xml files/a.xml", '<!DOCTYPE annotation SYSTEM "{}"><annotation/>'),
        (
            datasets.voc,
            "xml files/a.xml",
            '<annotation xmlns:x="http://www.w3.org/2001/XInclude"><x:include href="{}"/></annotation>',
        ),
        (datasets.roboflow, "data.yaml", "train: train\nnames: !!python/object/apply:builtins.open ['{}']"),
        (datasets.roboflow, "data.yaml", "train: train\nnames: [a, b]\ndownload: open('{}')"),
        (datasets.roboflow, "data.yaml", "train: train\nnames: !include {}"),
        (datasets.roboflow, "data.yaml", "train: train\nnames: {}"),
        (datasets.darknet, "obj.data", "train = train.txt\nnames = {}"),
    ],
)
def test_a_hostile_file_reads_no_other(tmp_path, opened, make, file, text):
    secret = write(tmp_path / "private/secret.key", "hunter2\nswordfish\n")
    entry = make(tmp_path / "set")
    write(tmp_path / "set" / file, text.format(secret))
    opened.clear()
    try:
        outcome = str(read(entry).to_json())
    except YolortError as error:
        outcome = str(error)
    assert str(tmp_path / "set" / file) in opened
    assert str(secret) not in opened
    assert "hunter2" not in outcome


@pytest.mark.parametrize("key", ["names", "nc", "train", "path"])
def test_yaml_aliases_are_not_multiplied_out(tmp_path, key):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    entry = write(datasets.roboflow(tmp_path / "set"), f"{bomb}train: nowhere\nnames: [a, b]\n{key}: *a59\n")
    with pytest.raises(YolortError, match=r"data\.yaml"):
        read(entry)


def test_images_are_not_all_held_in_memory(tmp_path):
    side, count = 400, 40
    for index in range(count):
        picture(tmp_path / f"{index}.jpg", (side, side))
        write(tmp_path / f"{index}.txt", "0 .5 .5 .2 .2")
    one = side * side * 3
    tracemalloc.start()
    try:
        pictures = ImageCache(read(tmp_path).samples, (side, side), cache_bytes=3 * one)
        assert tracemalloc.get_traced_memory()[0] < one
        assert all(np.shape(pictures[index].rgb) == (side, side, 3) for index in range(count))
        assert 3 * one <= tracemalloc.get_traced_memory()[0] < 5 * one
    finally:
        tracemalloc.stop()
