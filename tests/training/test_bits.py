"""Training, scoring and calibrating on the 16-bit files of a 12-bit camera."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import yolort
from yolort import YolortError
from yolort.compiler.accuracy_check import AccuracyCheck
from yolort.images import images_in, read_rgb


def grey_copy(dataset, folder, bits):
    shutil.copytree(dataset.parent, folder)
    for path in images_in(folder):
        grey = read_rgb(path)[..., 1]
        path.unlink()
        Image.fromarray(grey if bits == 8 else grey.astype(np.uint16) << (bits - 8)).save(path.with_suffix(".png"))
    return folder


@pytest.mark.slow
def test_12_bit_images_give_what_8_bit_images_give(shapes, cfgs, cli, tmp_path):
    plain = grey_copy(shapes, tmp_path / "plain", 8)
    deep = grey_copy(shapes, tmp_path / "deep", 12)
    options = "--model", cfgs["yolo"], "--epochs", 2, "--threads", 1, "--precision", "fp32", "--device", "cpu"
    refused = cli("train", deep, *options, "--out", "b")
    assert (refused.code, "--bits" in refused.err) == (1, True)
    assert cli("train", plain, *options, "--out", "a").code == 0
    assert cli("train", deep, *options, "--out", "b", "--bits", 12).code == 0
    first, second = (yolort.load_model(run).state_dict() for run in "ab")
    assert all(first[name].equal(second[name]) for name in first)

    yolort.build("engine.plan", "b", backend="cpu", precision="fp32", verify_on=deep, bits=12)
    with pytest.raises(YolortError, match="bits="):
        yolort.evaluate("engine.plan", deep)
    wanted = yolort.evaluate("engine.plan", plain, loss="default")["loss"]
    outcome = cli("val", "engine.plan", deep, "--bits", 12, "--loss", "--plots", "plots", "--json", "-")
    assert json.loads(outcome.out)["loss"] == wanted
    with yolort.Detector("engine.plan", bits=12) as detector:
        assert yolort.evaluate(detector, deep, loss="default")["loss"] == wanted
        check = AccuracyCheck(deep, detector.spec, bits=12)
    image = check.for_ranges[0]
    assert np.array_equal(check.read(image).bgr(), read_rgb(plain / image.relative_to(deep)))


@pytest.mark.slow
def test_a_run_that_stops_at_a_dark_image_resumes_with_its_depth(shapes, cfgs, tmp_path):
    data = grey_copy(shapes, tmp_path / "data", 16)
    last = images_in(data / "images/train")[-1]
    Image.fromarray(read_rgb(last)[..., 0].astype(np.uint16)).save(last)
    with pytest.raises(YolortError, match=rf"{last.name}: .*--bits"):
        yolort.train(data, cfgs["yolo"], epochs=1, out="run", device="cpu")
    assert yolort.train(data, out="run", resume=True, bits=16, device="cpu").best.is_file()
