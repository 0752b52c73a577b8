"""What a stream writes, and the checks that keep it from writing over an input or another output."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, refuse_url
from yolort.common.replacing import check_replaceable
from yolort.core.interfaces import FrameDetector
from yolort.images import SUFFIXES
from yolort.video.reading.sources import VIDEO_SUFFIXES, Source, find_sources
from yolort.video.reading.time_range import TimeRange
from yolort.video.result import Result
from yolort.video.writing.reports import STANDARD_OUTPUT, Csv, JsonLines

_MEDIA_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES


class Output(Protocol):
    def add(self, result: Result) -> None: ...

    def finish(self, source: Source) -> None:
        """The source has no more results."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Outputs:
    """The paths to write to. See `Detector.stream`."""

    save: StrPath | None = None
    labels: StrPath | None = None
    csv: StrPath | None = None
    json: StrPath | None = None
    crops: StrPath | None = None

    def __post_init__(self) -> None:
        for name, path in vars(self).items():
            if path and not isinstance(path, str | os.PathLike):
                place = "folder" if name in ("save", "labels", "crops") else "file"
                raise YolortError(f"{name} is {path!r}. Give it the path of a {place} to write.")

    def sources(self, given: object) -> list[Source]:
        """The sources that `given` stands for, without earlier outputs. Refuses an output that would do harm."""
        given_folders = {"--save": self.save, "--crops": self.crops, "--labels": self.labels}
        folders = {option: Path(path) for option, path in given_folders.items() if path}
        files = {option: path for option, path in (("--csv", self.csv), ("--json", self.json)) if path}
        for option, path in (folders | files).items():
            refuse_url(path, option)  # when a path is left out, a URL takes its place
        sources = find_sources(given, *folders.values())
        for option, folder in folders.items():
            _check_folder(option, folder)
        for option, file in files.items():
            if file != STANDARD_OUTPUT:
                _check_file(option, Path(file), sources)
        places = [os.path.realpath(path) for path in (folders | files).values()]
        if repeated := [path for path in (folders | files).values() if places.count(os.path.realpath(path)) > 1]:
            raise YolortError(f"{repeated[0]}: is given for two outputs. Give each its own.")
        for images in filter(None, (self.save, self.crops)):
            if self.labels and Path(os.path.realpath(images)).is_relative_to(os.path.realpath(self.labels)):
                raise YolortError(f"{images}: is inside the dataset {self.labels}. Save those images elsewhere.")
        return sources

    def open(
        self,
        detector: FrameDetector,
        time_range: TimeRange,
        label_format: str,
        hide_labels: bool,
        tracked: bool,
        show: bool,
    ) -> list[Output]:
        """They write nothing until their first result."""
        outputs: list[Output] = [JsonLines(self.json)] if self.json else []
        if self.csv:
            outputs.append(Csv(self.csv, tracked, detector.info.spec))
        if self.labels:
            from yolort.video.writing.labels import LabelSaver

            outputs.append(LabelSaver(Path(self.labels), label_format, detector.info.spec))
        if self.save:
            from yolort.video.writing.save import Saver

            outputs.append(Saver(Path(self.save), detector.threads, time_range, labels=not hide_labels))
        if self.crops:
            from yolort.video.writing.crops import CropSaver

            outputs.append(CropSaver(Path(self.crops)))
        if show:  # last, so that the frame at which the window is closed has been written
            from yolort.video.writing.window import Window

            outputs.append(Window(labels=not hide_labels))
        return outputs


def _check_folder(option: str, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise YolortError(f"{folder}: is a file, and {option} takes a folder. Choose another path.")
    if not folder.exists() and folder.suffix.lower() in _MEDIA_SUFFIXES:
        raise YolortError(
            f"{folder}: is named like a file, and {option} takes a folder, in which each output is named after its "
            f"source. Use {option} {folder.with_suffix('')}"
        )


def _check_file(option: str, file: Path, sources: Sequence[Source]) -> None:
    report = Csv if option == "--csv" else JsonLines
    remedy = f"Give {option} a file of its own to write, such as {report.example}."
    inputs = (source.target for source in sources if isinstance(source.target, Path))
    if file.exists() and any(path.exists() and file.samefile(path) for path in inputs):
        raise YolortError(f"{file}: is an input, and would be overwritten. Choose another name.")
    if file.suffix.lower() in _MEDIA_SUFFIXES:  # as in `--json *.jpg`
        raise YolortError(f"{file}: is named like an image or a video. {remedy}")
    check_replaceable(file, report.signature, report.kind, remedy)
