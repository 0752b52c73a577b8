import json
import os
import shutil
import subprocess
import sys

import pytest
from support import datasets

import yolort
from yolort import _C
from yolort.core.devices import why_no_gpu
from yolort.images import builtin_images


def test_version(cli):
    assert cli("--version").out == f"yolort {yolort.__version__}\n"


def test_doctor_gives_a_remedy_for_all_that_is_missing(cli):
    checks = {check["name"]: check for check in json.loads(cli("doctor", "--json", "-").out)["checks"]}
    assert checks["CUDA kernels"]["available"] == bool(_C.CUDA_VERSION)
    assert checks["GPU"]["available"] == (not why_no_gpu())
    assert all(bool(check["remedy"]) != check["available"] for check in checks.values())


def test_bench(cli, tiny_plan):
    report = json.loads(cli("bench", tiny_plan, "--seconds", 0.02, "--json", "-").out)
    assert (report["frame"], list(report["stages_ms"])) == ([1920, 1080], ["preprocess", "network", "postprocess"])
    assert report["latency_ms"].keys() == {"p50", "p90", "p99", "runs"}
    assert "frames a second" in cli("bench", tiny_plan, "--seconds", 0.02).out


def test_paths_and_names_in_other_scripts(cli, tiny_files, tmp_path):
    (folder := tmp_path / "мои 模型 'x' [1]").mkdir()
    cfg, _ = (shutil.copy(path, folder / f"é é{path.suffix}") for path in tiny_files)
    (folder / "é é.names").write_text("蟻\nжижи\nذبذب\n", "utf-8")
    photo, plan = shutil.copy(builtin_images()[0], folder / "写真 1.jpg"), folder / "план 1.plan"
    assert cli("build", plan, "--model", cfg, "--backend", "cpu").code == 0
    found = json.loads(cli("detect", plan, photo, "--conf", 0.05, "--json", "-").out)
    assert (found["source"], {one["class_name"] for one in found["detections"]} <= {"蟻", "жижи", "ذبذب"}) == (
        str(photo),
        True,
    )
    assert found["detections"]
    ascii_terminal = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u87fb" in subprocess.check_output([sys.executable, "-m", "yolort", "info", plan], env=ascii_terminal)


@pytest.mark.parametrize("name", ["annotations/instances_train2017.json", "train2017/a.jpg", "train2017"])
def test_json_never_replaces_a_part_of_the_dataset(name, cli, tiny_plan, tmp_path):
    datasets.coco(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for command in ["val", tiny_plan], ["anchors"], ["train"]:
        assert "Give --json" in cli(*command, tmp_path, "--json", tmp_path / name).err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(("plan", "report"), [("e.plan", "e.plan"), ("e.plan", "e.plan.json"), ("model", "out.json")])
def test_a_build_and_its_report_replace_neither_each_other_nor_a_strangers_file(
    plan, report, cli, tiny_files, tmp_path
):
    (tmp_path / "model.json").write_text('{"mine": 1}')
    assert cli("build", tmp_path / plan, "--model", tiny_files[0], "--json", tmp_path / report).code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


def test_json_goes_through_a_link_and_into_a_pipe(cli, tiny_plan, tmp_path):
    (link := tmp_path / "link.json").symlink_to(tmp_path / "real.json")
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    assert [cli("info", tiny_plan, "--json", path).code for path in (link, link, pipe)] == [0, 0, 0]
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)
    assert json.loads(os.read(reader, 2**16)) == json.loads((tmp_path / "real.json").read_text())
    os.close(reader)
