"""A training run's folder: the files that it holds, and finding or making one."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, files_under, read_text, write_json

RUNS = Path("runs")
BEST, LAST, METRICS = "best.safetensors", "last.safetensors", "metrics.csv"
REPORT = "dataset.json"
TRAINED_ON = "trained-on.sha256"  # the training images' fingerprints, where the checkpoints do not hold them
CURVES, BATCH, PREDICTIONS = "curves.png", "batch.jpg", "predictions.jpg"
_OUTPUTS = BEST, METRICS, CURVES, BATCH, PREDICTIONS, REPORT
_ELSEWHERE = RUNS / "elsewhere.json"  # runs started from this folder with an --out outside it


def _elsewhere() -> list[str]:
    try:
        return [str(folder) for folder in json.loads(read_text(_ELSEWHERE))] if _ELSEWHERE.is_file() else []
    except (json.JSONDecodeError, TypeError) as error:
        raise YolortError(f"{_ELSEWHERE}: is not a JSON list of folders. Delete it.") from error


def remember_run(folder: StrPath) -> None:
    folder = Path(folder).resolve()
    if folder.parent != RUNS.resolve() and str(folder) not in (known := _elsewhere()):
        write_json(_ELSEWHERE, [*known, str(folder)])


def in_runs(name: str) -> list[Path]:
    """The file of this name in each run that was started from here."""
    return [path for path in (*RUNS.glob(f"*/{name}"), *(Path(run, name) for run in _elsewhere())) if path.is_file()]


def newest_checkpoint() -> Path:
    """The best checkpoint of the run that was written to last."""
    if not (found := in_runs(BEST)):
        raise YolortError(
            f"no model was named, and there is no training run in {RUNS.resolve()}. "
            "Pass --model (yolov3, a .cfg or a checkpoint), or run `yolort train` first."
        )
    return max(found, key=lambda path: max(file.stat().st_mtime for file in path.parent.glob("*.safetensors")))


def refuse_used(folder: StrPath) -> None:
    """A run that was killed before its first checkpoint does not count: nothing of it can be lost."""
    if (Path(folder) / LAST).exists():
        raise YolortError(f"{folder}: already holds a run. Continue it with --resume, or choose another --out.")
    replaceable = (REPORT,) if first_options(Path(folder)) is not None else ()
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


def is_run_output(path: Path) -> bool:
    """Whether `yolort train` wrote this file, which could pass for data. Runs land in the folder they start in."""
    marks = (path.with_name(name) for name in (LAST, BEST, METRICS))
    return path.name in (CURVES, BATCH, PREDICTIONS, REPORT) and any(map(os.path.exists, marks))
