import pytest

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
