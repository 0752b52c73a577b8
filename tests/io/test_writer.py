"""Outputs are complete or absent, and files that belong together change together."""

import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from yolort.common.errors import YolortError
from yolort.common.files import atomic, atomic_together, write_json, write_text
from yolort.images import read_rgb, write_image

NOISE = np.random.default_rng(0).integers(0, 256, (90, 111, 3), np.uint8)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_text() for path in folder.rglob("*")}


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def fail(monkeypatch, owner, name, error, at_call=None):
    """Make a function raise, always or at one call counted from 1."""
    real, calls = getattr(owner, name), []

    def failing(*arguments, **options):
        calls.append(arguments)
        if at_call in (None, len(calls)):
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def write_all(*paths):
    with atomic_together(*paths) as scratches:
        for scratch in scratches:
            scratch.write_text("new")


def test_a_group_is_written_whole(tmp_path):
    (tmp_path / "a").write_text("old")
    write_all(tmp_path / "a", tmp_path / "deep/b", os.devnull)
    assert contents(tmp_path) == {"a": "new", "deep": True, "deep/b": "new"}


@pytest.mark.parametrize("call", [1, 2, 3])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_before_the_replacing_leaves_the_old_group(tmp_path, monkeypatch, error, call):
    for name in "ac":
        (tmp_path / name).write_text(f"old {name}")
    fail(monkeypatch, os, "fsync", error, call)
    with pytest.raises(YolortError if isinstance(error, OSError) else KeyboardInterrupt):
        write_all(tmp_path / "a", tmp_path / "new/folder/b", tmp_path / "c")
    assert contents(tmp_path) == {"a": "old a", "c": "old c"}


def test_a_killed_writer_leaves_only_hidden_files(tmp_path):
    code = """import os, sys
from yolort.common.files import atomic
with atomic(sys.argv[1]) as first, atomic(sys.argv[1]) as second, atomic(sys.argv[2]) as other:
    first.write_text("half"), second.write_text("half"), other.write_text("other")
    os.kill(os.getpid(), 9)"""
    assert python(code, tmp_path / "a.txt", tmp_path / "b.txt").returncode == -signal.SIGKILL
    assert all(name.startswith(".") for name in contents(tmp_path))


def test_a_live_writer_keeps_its_scratch_file(tmp_path):
    with atomic(path := tmp_path / "a.txt") as scratch:
        scratch.write_text("slow")
        write_text(path, "quick")
        assert path.read_text() == "quick"
    assert contents(tmp_path) == {"a.txt": "slow"}


def test_racing_writers_never_mix(tmp_path):
    texts = [str(number) * 999 for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: write_text(tmp_path / "a", text), texts))
    assert contents(tmp_path) in [{"a": text} for text in texts]


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [(errno.ENOSPC, "Free some space"), (errno.EROFS, "not mounted read-only"), (errno.EACCES, "Get permission")],
)
def test_each_cause_has_its_remedy(tmp_path, monkeypatch, cause, remedy):
    fail(monkeypatch, os, "open", OSError(cause, os.strerror(cause)))
    with pytest.raises(YolortError, match=rf"a\.txt: cannot write it \({os.strerror(cause)}\).*{remedy}") as caught:
        write_text(tmp_path / "a.txt", "a")
    assert ("Free" in str(caught.value)) == (cause == errno.ENOSPC)


@pytest.mark.parametrize(("name", "remedy"), [(".", "not a folder"), ("a/b", "needs a folder"), ("n" * 300, "shorter")])
def test_impossible_paths(tmp_path, name, remedy):
    write_text(tmp_path / "a", "a")
    with pytest.raises(YolortError, match=remedy):
        write_text(tmp_path / name, "b")
    assert contents(tmp_path) == {"a": "a"}


def test_json_keeps_a_file_name_that_is_not_utf8(tmp_path):
    value = {"source": os.fsdecode(b"caf\xe9.jpg"), "name": "行人"}
    write_json(tmp_path / "r.json", value)
    assert json.loads((tmp_path / "r.json").read_bytes().decode()) == value


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".tif", ".ppm"])
def test_a_saved_picture_reads_back(tmp_path, suffix):
    write_image(path := tmp_path / f"a{suffix}", NOISE[..., ::-1])
    assert np.array_equal(read_rgb(path), NOISE[..., ::-1])


def test_a_picture_on_a_full_disk_is_absent(tmp_path):
    code = """import resource, sys, numpy
from yolort.common.errors import YolortError
from yolort.images import write_image
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[1:]:
    try:
        write_image(path, numpy.random.default_rng(0).integers(0, 256, (90, 111, 3), "uint8"))
    except YolortError as error:
        print(error)"""
    done = python(code, *(tmp_path / f"a.{suffix}" for suffix in ("jpg", "bmp", "tif", "png")))
    assert done.stdout.count("cannot write it (File too large)") == 4
    assert contents(tmp_path) == {}


def test_a_picture_needs_a_known_suffix(tmp_path):
    with pytest.raises(YolortError, match=r"a\.txt: its ending names no image format"):
        write_image(Path(tmp_path, "a.txt"), NOISE)
