"""A run's folder: checkpoints, metrics and curves."""

import contextlib
import csv
import importlib.util
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from yolort import limits
from yolort.errors import YolortError
from yolort.evaluation.plots import Chart, save_charts
from yolort.evaluation.unseen import TRAINED_ON
from yolort.files import StrPath, files_under, read_text, write_text
from yolort.models.runs import BEST, RUNS, in_runs

LAST, METRICS, REPORT = "last.safetensors", "metrics.csv", "dataset.json"
_BEFORE_FIRST_CHECKPOINT = REPORT, TRAINED_ON
_OUTPUTS = BEST, METRICS, "curves.png", "batch.jpg", "predictions.jpg", *_BEFORE_FIRST_CHECKPOINT
_POSITION = "epoch", "step", "seconds", "lr"


def refuse_used(folder: StrPath) -> None:
    """A run that was killed before its first checkpoint does not count: nothing of it can be lost."""
    if (Path(folder) / LAST).exists():
        raise YolortError(f"{folder}: already holds a run. Continue it with --resume, or choose another --out.")
    replaceable = _BEFORE_FIRST_CHECKPOINT if first_options(Path(folder)) is not None else ()
    if used := [name for name in _OUTPUTS if name not in replaceable and (Path(folder) / name).exists()]:
        raise YolortError(f"{folder}: already holds a {used[0]}, which a run would overwrite. Choose another --out.")


def first_options(folder: Path) -> dict[str, Any] | None:
    """The model, weights, size and settings that a run was begun with. None unless `folder` has a run's report."""
    try:
        report = json.loads(read_text(folder / REPORT, limits.ANNOTATION_BYTES))
        return dict(report.get("options", {})) if "split" in report["train"] else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def new_folder(out: StrPath | None, data: Path) -> Path:
    """`out`, or a new folder under runs/ that is named after the dataset."""
    name = re.sub(r"[^\w-]+", "-", (data if data.is_dir() else data.parent).name).strip("-") or "run"
    return make_folder(RUNS / name, numbered=True) if out is None else make_folder(Path(out))


def make_folder(path: Path, numbered: bool = False) -> Path:
    """Make `path`; or with `numbered`, the first of path, path-2, path-3 ... that is not there yet."""
    try:
        (path.parent if numbered else path).mkdir(parents=True, exist_ok=True)
        folder, number = path, 1
        while numbered:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
            folder = path.with_name(f"{path.name}-{(number := number + 1)}")
    except OSError as error:
        raise YolortError(f"{path}: cannot make this folder ({error.strerror}). Choose another.") from error
    return folder


def folder_to_resume(out: StrPath | None) -> Path:
    """`out`, or the run that was written to last. It may have been killed before its first checkpoint."""
    if out is None:
        begun = [path for path in in_runs(REPORT) if not path.with_name(METRICS).exists()]
        if found := in_runs(LAST) + [path for path in begun if first_options(path.parent) is not None]:
            return max(found, key=lambda path: path.stat().st_mtime).parent
    else:
        is_empty = (folder := Path(out)).is_dir() and not any(files_under(folder))
        if is_empty or (folder / LAST).is_file() or first_options(folder) is not None:
            return folder
    raise YolortError(
        f"{out or RUNS}: there is no {LAST} to resume from. Give the run's folder as --out,"
        " or leave out --resume to start a run."
    )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second trainer out of `folder`. The lock goes when its process does."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise YolortError(
            f"{folder}: another process is training here. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise YolortError(f"{folder}: cannot write here ({error.strerror}). Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


class Metrics:
    """One row an epoch, in metrics.csv and, where it is installed, in TensorBoard."""

    def __init__(self, folder: Path, losses: tuple[str, ...], scores: tuple[str, ...], step: int) -> None:
        """Rows after `step` are from work that a kill undid, and are forgotten."""
        self._folder, self._losses, self._scores = folder, losses, scores
        self._rows: list[dict[str, Any]] = []
        if (folder / METRICS).exists():
            try:
                rows = csv.DictReader(io.StringIO(read_text(folder / METRICS)))
                self._rows = [row for row in rows if int(row["step"]) <= step]
            except (KeyError, TypeError, ValueError) as error:
                raise YolortError(f"{folder / METRICS}: is not as the run left it. Move it away and resume.") from error
        self._board = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def add(self, row: dict[str, float]) -> None:
        self._rows.append({name: value if isinstance(value, int) else f"{value:.5g}" for name, value in row.items()})
        text = io.StringIO()
        writer = csv.DictWriter(text, (*_POSITION, *self._losses, *self._scores), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        write_text(self._folder / METRICS, text.getvalue())
        if self._board:
            for name in row.keys() - {"epoch", "step", "seconds"}:
                self._board.add_scalar(name, row[name], row["step"])

    def draw(self) -> None:
        def line(name: str) -> tuple[str, list[float], list[float]]:
            rows = [row for row in self._rows if row.get(name)]
            return name, [float(row["epoch"]) for row in rows], [float(row[name]) for row in rows]

        training = Chart("epoch", "training loss", [line(name) for name in self._losses])
        save_charts(self._folder / "curves.png", training, Chart("epoch", "validation", [*map(line, self._scores)]))

    def close(self) -> None:
        if self._board:
            self._board.close()
