"""Saving results with their boxes drawn. No file that exists is ever written over."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolort.common.files import writing
from yolort.core.frame import Frame
from yolort.drawing.boxes import draw_on
from yolort.drawing.canvas import Canvas
from yolort.images import write_image
from yolort.video.reading.sources import Source
from yolort.video.reading.time_range import TimeRange
from yolort.video.result import Result
from yolort.video.writing.signals import uninterrupted

if TYPE_CHECKING:
    from yolort.video.writing.writer import VideoWriter

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")


def _names(folder: Path, stem: str, suffix: str) -> Iterator[Path]:
    yield folder / f"{stem}{suffix}"
    yield from (folder / f"{stem}-{number}{suffix}" for number in itertools.count(2))


def free_name(folder: Path, stem: str, suffix: str) -> Path:
    return next(path for path in _names(folder, stem, suffix) if not os.path.lexists(path))


def drawn(result: Result, labels: bool) -> Frame:
    """A copy of the frame with its detections. A video's stays in YUV, which spares two conversions."""
    pixels = result.pixels.to_host()
    if len(pixels.arrays) == 1:
        copy = Frame("bgr", (pixels.bgr(),))
    else:
        copy = replace(pixels, arrays=tuple(plane.copy() for plane in pixels.arrays))
    draw_on(Canvas(copy.native), result.detections, labels)
    return copy


class Saver:
    """An image for each image and an MP4 for each other source, under `folder`. A name that is taken gets a number."""

    def __init__(self, folder: Path, threads: int, time_range: TimeRange, labels: bool) -> None:
        self.folder, self._threads, self._time_range, self._labels = folder, threads, time_range, labels
        self._writers: dict[Source, VideoWriter] = {}
        self.saved: list[Path] = []

    @uninterrupted()  # or Ctrl-C could leave a file that is claimed and empty
    def add(self, result: Result) -> None:
        source = result.origin
        frame = drawn(result, self._labels)
        if source.kind == "image":
            suffix = source.relative.suffix
            path = free_name(
                self.folder / source.relative.parent,
                source.stem(),
                suffix if suffix.lower() in _KEPT_SUFFIXES else ".png",
            )
            write_image(path, frame.bgr()[..., ::-1])
            self.saved.append(path)
            return
        if source not in self._writers:
            from yolort.video.writing.writer import VideoWriter

            start = result.time if self._time_range.start else 0.0
            self._writers[source] = VideoWriter(self._claim_video(source), source, self._threads, start)
        self._writers[source].write(frame, result.time)

    def _claim_video(self, source: Source) -> Path:
        for path in _names(self.folder / source.relative.parent, source.stem(), ".mp4"):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    break
        self.saved.append(path)
        return path

    def finish(self, source: Source) -> None:
        if writer := self._writers.get(source):
            writer.close(whole=self._time_range.end is None)
            del self._writers[source]
        source.sound = None

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for writer in self._writers.values():
                stack.callback(writer.close)
