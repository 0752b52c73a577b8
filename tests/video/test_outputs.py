"""Datasets, CSV and saved video, from Python and from the command."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from video.clips import difference, moving, read_clip, write_clip

from yolort import Detections, Detector, YolortError
from yolort.data.dataset import open_dataset
from yolort.data.formats.annotations import Annotation
from yolort.data.formats.writers import WRITERS, EncodedImage
from yolort.images import builtin_images, read_rgb

formats = pytest.mark.parametrize("kind", WRITERS)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Three of one name, of which one has an EXIF turn."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/inner").mkdir(parents=True)
    (exif := Image.Exif())[0x0112] = 6
    for name, frame in zip(("a.png", "inner/a.png"), moving(2), strict=True):
        Image.fromarray(frame).save(tmp_path / "photos" / name)
    Image.fromarray(moving(3)[2]).save(tmp_path / "photos/A.jpg", exif=exif)
    return tmp_path / "photos"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_back(folder):
    dataset = open_dataset(folder)
    split = dataset.read(dataset.training_split)
    assert not split.notes + dataset.notes
    return split


@formats
def test_a_dataset_reads_back_with_the_same_boxes(detector, photos, clip, tmp_path, kind):
    results = list(detector.stream([photos, clip], fps=1, max_det=4, labels="set", label_format=kind))
    split = read_back(tmp_path / "set")
    assert [len(split.samples), len(results)] == [5, 5]
    assert {sample.image.name for sample in split.samples} == {
        *("A.jpg", "a-2.png", "a.png", "clip_000000.jpg", "clip_000025.jpg")
    }
    for result, sample in zip(results, split.samples, strict=True):
        assert sample.size == result.pixels.size == Image.open(sample.image).size
        assert np.abs(read_rgb(sample.image)[..., ::-1].astype(int) - result.frame).mean() < 6
        assert sample.xyxy == pytest.approx(result.detections.xyxy, abs=0.002)
        assert [split.names[k] for k in sample.class_id] == result.detections.class_name.tolist()


@formats
def test_a_rerun_replaces_no_label_and_adds_what_is_new(cli, tiny_plan, photos, tmp_path, kind):
    def run(source, boxes):
        options = "--conf", 0.05, "--max-det", boxes, "--labels", "set", "--label-format", kind
        assert (outcome := cli("detect", tiny_plan, source, *options)).code == 0
        return outcome.err

    run(photos, 2)
    before = contents(tmp_path / "set")
    assert "labelled 0 images" in run(photos, 3)
    assert contents(tmp_path / "set") == before
    run(shutil.copy(builtin_images()[0], "a.jpg"), 1)
    assert [len(sample.xyxy) for sample in read_back(tmp_path / "set").samples] == [2, 2, 2, 1]


@formats
def test_class_names_stay_text(tmp_path, kind):
    names = ["no", "007", '<a> & "b"', "c: #d", "猫 😀"]
    boxes = [Annotation(k, [k, 0, 9, 9]) for k in range(5)]
    writer = WRITERS[kind](tmp_path, names)
    size = Image.open(photo := builtin_images()[0]).size
    writer.add("a", EncodedImage(photo.read_bytes(), ".jpg", size, boxes))
    writer.close()
    split = read_back(tmp_path)
    assert [split.names[k] for k in split.samples[0].class_id] == names
    WRITERS[kind](tmp_path, names)
    with pytest.raises(YolortError, match="names other classes"):
        WRITERS[kind](tmp_path, names[::-1])


def test_a_dataset_of_another_layout_is_left_alone(detector, photos, clip):
    (photos / "classes.txt").write_text("ant\nbee\ncat\n")
    with pytest.raises(YolortError, match="is not empty"):
        detector.stream(clip, labels=photos)


def test_two_runs_cannot_share_a_dataset(detector, photos):
    with detector.stream(photos, labels="set") as first:
        next(first)
        with pytest.raises(YolortError, match="another run"):
            list(detector.stream(photos, labels="set"))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"labels": "photos"}, "is searched for inputs"),
        ({"labels": "."}, "is not empty"),
        ({"labels": "set", "label_format": "csv"}, "label format"),
        ({"labels": "set", "save": "set/images"}, "inside the dataset"),
        ({"csv": "own.csv"}, "not a CSV of detections"),
        ({"json": "own.csv"}, "not a report"),
        ({"csv": "photos/a.png"}, "is an input"),
        ({"csv": "-", "json": "-"}, "two outputs"),
    ],
)
def test_outputs_that_would_do_harm_are_refused(detector, photos, tmp_path, outputs, message):
    (tmp_path / "own.csv").write_text("name,price\n")
    before = contents(tmp_path)
    with pytest.raises(YolortError, match=message):
        detector.stream(photos, **outputs)
    assert contents(tmp_path) == before


def test_csv_has_a_row_for_each_detection(cli, tiny_plan, detector, clip, tmp_path):
    for _ in range(2):
        assert cli("detect", tiny_plan, clip, "--conf", 0.05, "--end", 0.2, "--csv", tmp_path / "a.csv").code == 0
    wanted = [record for result in detector.stream(clip, end=0.2) for record in result.to_records()]
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.DictReader(file)) == [{key: str(value) for key, value in row.items()} for row in wanted] != []


def test_csv_text_is_no_formula(detector, photos, monkeypatch, capsys):
    names = ["=1+1", "\t@a", "-b", 'c;=1,"\n']
    found = Detections(np.ones((4, 4), np.float32), np.ones(4), np.arange(4), names)
    monkeypatch.setattr(Detector, "detect", lambda *_: [dataclasses.replace(found)])
    list(detector.stream(shutil.copy(photos / "a.png", "+a.png"), csv="-"))
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines(keepends=True)))
    assert [row["class_name"] for row in rows] == ["'=1+1", "'\t@a", "'-b", names[3]]
    assert {row["source"] for row in rows} == {"'+a.png"}


def test_leaving_the_loop_finishes_the_outputs(detector, clip, tmp_path):
    outputs = {"save": tmp_path / "out", "labels": tmp_path / "set", "json": tmp_path / "a.jsonl"}
    for result in detector.stream(clip, label_format="coco", max_det=2, **outputs):
        if result.index == 4:
            break
    assert len(read_clip(tmp_path / "out/clip.mp4")[0]) == len(read_back(tmp_path / "set").samples) == 5
    assert [json.loads(line)["frame"] for line in (tmp_path / "a.jsonl").read_text().splitlines()] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("hide", [False, True])
def test_saving_draws_as_detections_do(detector, photos, hide):
    (result,) = detector.stream(photos / "a.png", save="out", hide_labels=hide)
    assert np.array_equal(read_rgb("out/a.png"), result.detections.draw(photos / "a.png", labels=not hide))


def test_tiles_are_suggested_once(cli, tiny_plan, photos):
    Image.new("RGB", (600, 40)).save("wide.png")
    runs = [photos], ["wide.png", "wide.png"], ["wide.png", "--tile"]
    assert [cli("detect", tiny_plan, *arguments).err.count("--tile") for arguments in runs] == [0, 1, 0]


def test_the_command_takes_a_model(cli, tiny_plan, photos, monkeypatch):
    monkeypatch.setattr(
        "yolort.compiler.cache.plan_for", lambda model, device, names: {"my.cfg": tiny_plan}.get(str(model), model)
    )
    assert cli("detect", "my.cfg", photos).out == cli("detect", tiny_plan, photos).out != ""


def test_the_command_takes_the_names_for_a_model(cli, tiny_files, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLORT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "de.txt").write_text("Ameise\nBiene\nKatze\n")
    outcome = cli("detect", tiny_files[0], photos / "a.png", "--names", "de.txt", "--conf", 0.05, "--json", "-")
    names = {box["class_name"] for box in json.loads(outcome.out)["detections"]}
    assert set() < names <= {"Ameise", "Biene", "Katze"}


def test_a_dataset_gets_the_pixels_that_the_detector_saw(detector, photos, tmp_path):
    Image.fromarray(moving(1)[0][..., 1].astype(np.uint16) * 16).save("deep.png")
    Image.new("RGBA", (96, 64), (255, 0, 0, 0)).save("erased.png")
    results = list(detector.stream(["deep.png", "erased.png"], bits=12, labels="set"))
    for result, sample in zip(results, read_back(tmp_path / "set").samples, strict=True):
        assert difference(np.array(Image.open(sample.image).convert("RGB")), result.frame[..., ::-1]) < 3


def test_a_folder_counts_what_it_skips(detector, photos, caplog):
    write_clip(photos / "door.ts", moving(5)).rename(photos / "door.DAV")
    for name in "notes.txt", "inner/yard.bin", ".hidden.jpg":
        (photos / name).write_text("not an image")
    (photos / ".thumbnails").mkdir()
    (photos / "again").symlink_to(photos / "inner")
    assert [result.source for result in detector.stream("photos")].count("photos/door.DAV") == 5
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "photos: skipped 3 files",
        "photos: skipped 2 folders",
    ]
    caplog.clear()
    Detector.list_sources("photos/*")
    assert caplog.messages == ["photos: skipped 1 file, such as photos/notes.txt. To read one, give it as a source."]


def test_list_sources(photos):
    assert Detector.list_sources("photos") == [str(photos / name) for name in ("A.jpg", "a.png", "inner/a.png")]
    with pytest.raises(YolortError, match="no such file"):
        Detector.list_sources("absent")
