"""Which frames of a live source are dropped. The clock moves only when a test moves it."""

import queue
import threading

import pytest
from video.clips import moving

from yolort import Detector
from yolort.video.pipeline.stream import Stream
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import find_sources


class Scene:
    """A live stream whose camera, model and clock take turns as a test says."""

    def __init__(self, detector, monkeypatch):
        self.now = 0.0
        self._frames, self._detect = queue.Queue(), detector.detect
        self.detecting, self.may_finish = threading.Semaphore(0), threading.Event()
        self.may_finish.set()
        monkeypatch.setattr(detector, "detect", self._model)
        options = ReadOptions(live=True, clock=lambda: self.now)
        self.stream = Stream(detector, find_sources(self._camera()), detector.settings(), options)
        self._frames.put(moving(1)[0])
        assert next(self.stream).index == 0
        self.detecting.acquire()

    def _camera(self):
        while (frame := self._frames.get()) is not None:
            yield frame
            self._frames.task_done()  # the stream has asked for the next frame, so it has queued this one

    def _model(self, *arguments):
        self.detecting.release()
        assert self.may_finish.wait(60)
        return self._detect(*arguments)

    def send(self, count):
        for frame in moving(count):
            self._frames.put(frame)
        self._frames.join()

    def rest(self):
        self._frames.put(None)
        self.may_finish.set()
        return list(self.stream)


@pytest.fixture
def scene(tiny_plan, monkeypatch):
    """Frame 0 has been delivered, frame 1 is in the model, and frames 2 to 50 have come since."""
    with Detector(tiny_plan, threads=1) as detector:
        scene = Scene(detector, monkeypatch)
        scene.may_finish.clear()
        scene.send(1)
        assert scene.detecting.acquire(timeout=60)
        scene.send(49)
        yield scene


def test_only_the_newest_frame_waits_and_the_rest_are_counted(scene):
    assert [(result.index, result.dropped) for result in scene.rest()] == [(1, 0), (50, 48)]


def test_a_stale_result_gives_way_to_a_newer_frame_but_the_newest_is_kept(scene):
    scene.may_finish.set()
    assert scene.detecting.acquire(timeout=60), "frame 1 is done, and frame 50 is in the model"
    scene.now += 5
    assert [(result.index, result.dropped, result.age) for result in scene.rest()] == [(50, 49, 5)]


def test_a_result_is_not_stale_for_the_time_that_a_slow_model_takes(scene):
    scene.now += 0.15
    assert [(result.index, result.age) for result in scene.rest()] == [(1, 0.15), (50, 0.15)]
