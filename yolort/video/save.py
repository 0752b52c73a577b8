"""Saving results with their boxes drawn. No file that exists is ever written over."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from yolort.common.files import writing
from yolort.drawing.boxes import draw
from yolort.images import write_image
from yolort.video.result import Result
from yolort.video.signals import uninterrupted
from yolort.video.sources import Source

if TYPE_CHECKING:
    from yolort.video.writer import VideoWriter

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")
_LONGEST_STEM = 200  # bytes


class Saver:
    """An image for each image and an MP4 for each other source, under `folder`. A name that is taken gets a number."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self._folder, self._threads = folder, threads
        self._writers: dict[Source, VideoWriter] = {}
        self.saved: list[Path] = []

    @uninterrupted()  # or Ctrl-C could leave a file that is claimed and empty
    def add(self, result: Result) -> None:
        source, frame = result.origin, draw(result.frame, result.detections)
        if source.kind == "image":
            suffix = source.relative.suffix
            names = self._names(source, suffix if suffix.lower() in _KEPT_SUFFIXES else ".png")
            path = next(path for path in names if not os.path.lexists(path))
            write_image(path, frame[..., ::-1])
            self.saved.append(path)
            return
        if source not in self._writers:
            from yolort.video.writer import VideoWriter

            self._writers[source] = VideoWriter(self._claim_video(source), source, self._threads)
        self._writers[source].write(frame, result.time)

    def _names(self, source: Source, suffix: str) -> Iterator[Path]:
        if source.relative.name:
            folder, stem = self._folder / source.relative.parent, source.relative.stem
        else:  # `name` has no secret in it
            folder, stem = self._folder, re.sub(r"[^\w-]+", "_", source.name.split("://")[-1]).strip("_") or "stream"
        while len(stem.encode(errors="replace")) > _LONGEST_STEM:
            stem = stem[:-1]
        yield folder / f"{stem}{suffix}"
        yield from (folder / f"{stem}-{number}{suffix}" for number in itertools.count(2))

    def _claim_video(self, source: Source) -> Path:
        for path in self._names(source, ".mp4"):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    break
        self.saved.append(path)
        return path

    def finish(self, source: Source) -> None:
        if writer := self._writers.get(source):
            writer.close(whole=True)
            del self._writers[source]
        source.sound = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            for writer in self._writers.values():
                stack.callback(writer.close)
