"""Results as JSON lines and as CSV, written as they come."""

import contextlib
import csv
import io
import json
import os
from pathlib import Path
from typing import Any, BinaryIO

from yolort.common.files import StrPath, writing
from yolort.core.detections import Detections
from yolort.core.spec import Spec
from yolort.video.reading.sources import Source
from yolort.video.result import Result

STANDARD_OUTPUT = "-"
_FRAME_COLUMNS = ["source", "frame", "time"]
_FORMULA_STARTS = ("=", "+", "-", "@")


class _Report:
    """The file is opened for the first result, so a run that reads nothing leaves an earlier one as it was."""

    def __init__(self, target: StrPath, heading: str = "") -> None:
        self._target = target
        self._heading = heading  # until it is written
        self._file: BinaryIO | None = None
        self._size = 0  # in bytes, of the results that were written whole

    def _write(self, text: str) -> None:
        content = (self._heading + text).encode(errors="backslashreplace")  # a file's name need not be UTF-8
        self._heading = ""
        with writing(self._target):
            if self._target == STANDARD_OUTPUT:
                print(content.decode(), end="", flush=True)
            else:
                self._append(content)

    def _append(self, content: bytes) -> None:
        """A full disk takes a part of `content`, which is cut off again."""
        path = Path(self._target)
        if self._file is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
        try:
            self._file.write(content)
            self._file.flush()
        except OSError:
            self.close()
            if path.is_file():
                os.truncate(path, self._size)
            raise
        self._size += len(content)

    def finish(self, source: Source) -> None:
        """A report has nothing to do at the end of one source."""

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # every line was flushed, or its failure reported
                self._file.close()


class JsonLines(_Report):
    """A line for each frame."""

    kind = "a report of frames"
    example = "out.jsonl"
    signature = (
        rb'\{"source": ".*", "frame": \d+, "time": [-+.e\d]+, "width": \d+, "height": \d+, ("dropped": \d+, )?'
        rb'"detections": \[(\]\}\n|\{"xyxy": \[)'
    )

    def add(self, result: Result) -> None:
        self._write(json.dumps(result.to_json(), allow_nan=False) + "\n")


class Csv(_Report):
    """A row for each detection."""

    kind = "a CSV of detections"
    example = "out.csv"
    signature = (
        ",".join(_FRAME_COLUMNS + Detections.record_keys(False)).encode()
        + rb"(,tracker_id)?(,mask_area,polygon|,centre_x,centre_y,width,height,angle|(,keypoint_\d+_\w+)+)?\r\n"
    )

    def __init__(self, target: StrPath, tracked: bool, spec: Spec) -> None:
        super().__init__(target, ",".join(_FRAME_COLUMNS + Detections.record_keys(tracked, spec)) + "\r\n")

    def add(self, result: Result) -> None:
        rows = (map(_as_text, record.values()) for record in result.to_records())
        # Quotes around all text keep it in one cell where a spreadsheet splits at semicolons too.
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        self._write(text.getvalue())


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
