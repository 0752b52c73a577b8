"""Labels keep clear of each other and of small boxes, and are written in a font that has their letters."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from yolort import Detections
from yolort.drawing import boxes as draw
from yolort.drawing import fonts
from yolort.drawing.layout import LabelLayout


@pytest.fixture(autouse=True)
def font_folder(tmp_path, monkeypatch):
    """The only place in which fonts are looked for, besides matplotlib."""

    def forget():
        for value in (*vars(fonts).values(), *vars(draw).values()):
            getattr(value, "cache_clear", lambda: None)()

    for name in ("HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "fonts").mkdir()
    forget()
    yield tmp_path / "fonts"
    forget()


def write_font(path, letters):
    """A font that draws each of `letters` as a filled square, and has no others."""
    square = TTGlyphPen(None)
    square.moveTo((0, 0))
    for corner in (0, 700), (700, 700), (700, 0):
        square.lineTo(corner)
    square.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "square"])
    font.setupCharacterMap(dict.fromkeys(map(ord, letters), "square"))
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": square.glyph()})
    font.setupHorizontalMetrics({".notdef": (800, 0), "square": (800, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.save(path)


def drawn(name):
    found = Detections(np.array([[10.0, 40, 400, 140]]), np.array([0.9]), np.array([7]), [name])
    return draw.draw(np.full((150, 1400, 3), 255, np.uint8), found)


def same(one, other):
    return np.array_equal(drawn(one), drawn(other))


@pytest.mark.parametrize(("name", "similar"), [("piéton", "pièton"), ("человек", "велочек"), ("γάτα", "τάγα")])
def test_letters_are_told_apart(name, similar):
    assert not same(name, similar)
    assert not same(name, "7")


def test_a_name_that_no_font_has_is_its_class_number(font_folder):
    write_font(font_folder / "half.ttf", "行")
    assert same("行人", "7")


def test_an_installed_font_is_found(font_folder):
    (font_folder / "a.ttf").write_text("damaged")
    write_font(font_folder / "whole.ttf", "行人")
    ink = [np.count_nonzero(drawn(name).max(2) == 0) for name in ("", "行", "行人")]
    assert ink[0] > 0, "the score is written, though the name's font has no digits"
    assert ink[2] - ink[1] == pytest.approx(14 * 14, rel=0.2) == ink[1] - ink[0]


def test_drawing_needs_no_installed_font(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert same("человек", "7")
    assert not same("person", "7")


def test_a_name_is_drawn_as_it_reads():
    assert same("pie\u0301ton", "piéton")
    assert same("a\nb\x1b", r"a\nb\x1b")


def test_right_to_left_names_are_never_drawn_backwards(monkeypatch):
    monkeypatch.setattr(fonts.features, "check", lambda feature: False)
    assert same("אדם", "7")


def test_labels_in_a_crowd_cover_neither_each_other_nor_much_of_a_box():
    random = np.random.default_rng(0)
    corners = random.integers(0, 300, (80, 2))
    boxes = np.hstack([corners, corners + random.integers(5, 100, (80, 2))])
    layout, cover = LabelLayout(boxes, (400, 400)), np.zeros((400, 400), int)
    places = list(filter(None, (layout.place(index, 60, 15) for index in range(len(boxes)))))
    for x, y in places:
        cover[y : y + 15, x : x + 60] += 1
    assert len(places) > 20
    assert (cover.max(), cover.sum()) == (1, len(places) * 60 * 15)
    assert max(cover[top:bottom, left:right].mean() for left, top, right, bottom in boxes) <= 0.25


def test_a_small_object_at_4k_stays_visible():
    found = Detections(np.array([[100.0, 100, 116, 116]]), np.array([0.9]), np.array([0]), ["person"])
    blank = np.zeros((2160, 3840, 3), np.uint8)
    labelled, plain = (draw.draw(blank, found, labels).any(2) for labels in (True, False))
    assert plain.sum() == plain[100:116, 100:116].sum() == 16 * 16 - 14 * 14
    assert not labelled[101:115, 101:115].any()
    assert plain.sum() < labelled.sum() < 2500


def test_a_tracker_id_is_shown_where_there_is_one():
    def with_id(tracker_id):
        found = Detections(np.array([[10.0, 40, 400, 140]]), np.array([0.9]), np.array([7]), ["cat"])
        tracked = SimpleNamespace(**vars(found) | {"tracker_id": tracker_id})
        return draw.draw(np.full((150, 1400, 3), 255, np.uint8), tracked).tobytes()

    assert with_id(None) == with_id(np.array([-1])) == drawn("cat").tobytes()
    assert len({with_id(None), with_id(np.array([0])), with_id(np.array([1]))}) == 3
