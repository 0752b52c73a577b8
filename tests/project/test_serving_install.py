"""The serving install: which packages it asks for, what works with those alone, and what the rest says."""

import importlib.metadata
import json
import runpy
import shutil
import subprocess
import sys
import tomllib

import pillow_heif
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from support.native import ROOT
from support.processes import without_modules

from yolort.cli import COMMANDS
from yolort.common import extras
from yolort.images import builtin_images

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ABSENT = without_modules(*extras.EXTRAS, "cv2", "torchvision", "huggingface_hub")
SERVING = {
    "detect": "engine.plan photo.jpg --save out --json found.json",
    "verify": "engine.plan",
    "info": "engine.plan",
    "bench": "engine.plan --seconds 0.01",
    "doctor": "",
}
OTHERS = {
    "demo": "",
    "train": ".",
    "anchors": ".",
    "build": "new.plan --model model.cfg",
    "val": "engine.plan .",
    "export": "new.onnx --model model.cfg",
}


def required(choice, monkeypatch):
    monkeypatch.setenv("YOLORT_INSTALL", choice)
    provider = runpy.run_path(str(ROOT / "cmake/dependencies.py"))["dynamic_metadata"]
    return {Requirement(line).name for line in provider({}, PROJECT)["dependencies"]}


def test_the_default_is_complete_and_every_package_left_out_has_its_remedy(monkeypatch):
    serving, complete = required("serve", monkeypatch), required("", monkeypatch)
    assert {"numpy", "openvino"} < serving < complete
    owners = importlib.metadata.packages_distributions()
    assert {canonicalize_name(owners[module][0]) for module in extras.EXTRAS} == complete - serving
    with pytest.raises(SystemExit, match="Use full or serve"):
        required("small", monkeypatch)


def test_every_dependency_has_a_minimum():
    for lines in PROJECT["optional-dependencies"].values():
        assert [line for line in lines if ">=" not in line and not line.startswith("yolort[")] == []


@pytest.fixture
def run(tiny_plan, tiny_files, tmp_path):
    for path in tiny_plan, f"{tiny_plan}.json":
        shutil.copy(path, tmp_path)
    for path in tiny_files:
        shutil.copy(path, tmp_path / f"model{path.suffix}")
    shutil.copy(builtin_images()[0], tmp_path / "photo.jpg")

    def run(arguments="", code="from yolort.cli import main; main()"):
        program = f"{ABSENT}sys.path.insert(0, {str(ROOT)!r})\n{code}"
        command = [sys.executable, "-c", program, *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_works_or_names_what_to_install(command, run):
    done = run(f"{command} {(SERVING | OTHERS)[command]}")
    if command in SERVING:
        assert done.returncode == 0, done.stderr
    else:
        (line,) = done.stderr.splitlines()
        assert (done.returncode, line.startswith(f"error: yolort {command} needs ")) == (1, True)
        assert line.endswith(extras.install_command("full"))


def test_the_api_names_what_to_install(run):
    code = """import yolort
for name in yolort.__all__:
    try:
        getattr(yolort, name)
    except yolort.YolortError as error:
        print(name, "[full]" in str(error))"""
    wanted = [f"{name} True" for name in ("Model", "build", "evaluate", "load_model", "ops", "train")]
    wanted.insert(1, "VideoWriter False")  # it needs only the video extra
    assert sorted(run(code=code).stdout.splitlines()) == wanted


@pytest.mark.parametrize("name", ["a.heic", "no-suffix"])
def test_heic_is_not_taken_for_a_video_or_a_damaged_file(name, run, tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(tmp_path / name)
    done = run(f"detect engine.plan {name}")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert extras.install_command("heic") in done.stderr


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///my%20code/yolort", "dir_info": {}}, "'/my code/yolort[video]'"),
        (
            {"url": "https://example.com/y", "vcs_info": {"requested_revision": "v1"}},
            "'yolort[video] @ git+https://example.com/y@v1'",
        ),
        ({}, "'PATH_OF_THE_YOLORT_CHECKOUT[video]'"),
    ],
)
def test_the_remedy_installs_from_the_same_source(origin, requirement, tmp_path, monkeypatch):
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(
        importlib.metadata, "distributions", lambda name: [importlib.metadata.Distribution.at(tmp_path)]
    )
    assert extras.install_command("video") == f"YOLORT_INSTALL=serve pip install {requirement}"


def test_another_missing_module_is_not_blamed_on_the_install():
    with pytest.raises(ModuleNotFoundError), extras.explaining_missing_packages("this"):
        importlib.import_module("yolort.absent")
