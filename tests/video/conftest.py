import pytest
from PIL import Image

import yolort


@pytest.fixture(scope="module")
def detector(tiny_plan):
    with yolort.Detector(tiny_plan, conf=0.05) as detector:
        yield detector


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Forty frames of H.264 with B-frames, and AAC sound."""
    from video.clips import moving, write_clip

    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", moving(40), audio="aac", movflags="faststart")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(autouse=True)
def no_thread_is_left():
    from video.clips import stream_threads, wait_for

    yield
    wait_for(lambda: not stream_threads())


@pytest.fixture
def detect(cli, tiny_plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("detect", tiny_plan, "--conf", 0.05, *arguments)


@pytest.fixture
def photos(tmp_path):
    from video.clips import moving

    (tmp_path / "photos/inner").mkdir(parents=True)
    for name, frame in zip(("a.png", "b [1].png", "inner/a.png"), moving(3), strict=True):
        Image.fromarray(frame).save(tmp_path / "photos" / name)
    (tmp_path / "photos/notes.txt").write_text("not an image")
    return tmp_path / "photos"
