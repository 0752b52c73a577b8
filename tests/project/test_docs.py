"""The manual's commands and programs run, unless marked <!-- not run -->. Those must still name real options."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from support.datasets import picture, write

from yolort.cli import COMMANDS
from yolort.core.installation import is_installed
from yolort.images import builtin_images

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """Whether it is skipped, its language, and its text."""
    return re.findall(r"(<!-- not run -->\n)?```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(text):
    return [words for line in text.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


@pytest.fixture
def folder(tiny_files, tiny_plan, tmp_path, monkeypatch):
    for suffix in ".cfg", ".weights", ".names":
        shutil.copy(tiny_files[0].with_suffix(suffix), tmp_path / f"model{suffix}")
    for source in tiny_plan, f"{tiny_plan}.json":
        shutil.copy(source, tmp_path)
    shutil.copy(builtin_images()[0], tmp_path / "photo.jpg")
    with av.open(tmp_path / "street.mp4", "w") as video:
        stream = video.add_stream("h264", 25, width=64, height=48)
        for frame in [av.VideoFrame.from_ndarray(np.full((48, 64, 3), 40 * n, np.uint8)) for n in range(5)] + [None]:
            video.mux(stream.encode(frame))
    write(tmp_path / "DATA/classes.txt", "ant\nbee\ncat\n")
    for n in range(12):
        picture(tmp_path / f"DATA/{n}.jpg")
        write(tmp_path / f"DATA/{n}.txt", f"{n % 3} 0.5 0.5 0.{20 + 5 * n} 0.4\n")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_its_blocks_run(page, folder, cli):
    runnable = [(language, text) for skipped, language, text in blocks(page) if not skipped]
    for language, text in sorted(runnable, key=lambda block: "track=True" in block[1]):  # a skip ends the test
        if "track=True" in text and not is_installed("trackers"):
            pytest.skip("trackers is not installed")
        if language == "python":
            exec(text, {})
            continue
        for program, *arguments in commands(text):
            if program == "yolort":
                outcome = cli(*arguments)
                assert outcome.code == 0, outcome.err
            else:
                subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)


@pytest.mark.slow
def test_its_options_exist(page, cli):
    for command, options in re.findall(r"(?m)(?:^|`|&& )yolort (\w+)([^`\n#]*)", page.read_text("utf-8")):
        if command in COMMANDS:
            known = re.findall(r"--[\w-]+", cli(command, "--help").out)
            assert set(re.findall(r"(?<!\S)--[\w-]+", options)) <= set(known), f"yolort {command}{options}"


def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (path := page.parent / target if target else page).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
