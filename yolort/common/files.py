"""Reading text, writing atomically, locking, and the cache folder."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from yolort.common import limits, urls
from yolort.common.errors import YolortError

StrPath: TypeAlias = str | os.PathLike[str]

_SCRATCH = ".yolort-partial-"  # starts the name of a folder that holds a file while it is written
_TAKE_NAMES_FILES = ".cfg", ".onnx"
_MODEL_SUFFIXES = *_TAKE_NAMES_FILES, ".weights", ".safetensors", ".pt", ".pth", ".tflite", ".engine", ".plan"
_WRITE_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space or choose another path.",
    errno.EDQUOT: "Free some space within your quota, or choose another path.",
    errno.EFBIG: "Free some space, raise the limit on a file's size (ulimit -f), or choose another disk.",
    errno.EROFS: "Choose a path on a disk that is not mounted read-only.",
    errno.EACCES: "Get permission to write in its folder, or choose another path.",
    errno.EPERM: "Get permission from its owner, or choose another path.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.ENOTDIR: "A file stands where the path needs a folder. Choose another path.",
    errno.EEXIST: "A file stands where the path needs a folder. Choose another path.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


@contextlib.contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn a failure to open or read `path` into a message for the user."""
    try:
        yield
    except OSError as error:
        raise YolortError(f"{path}: cannot read it ({error.strerror or error}). Check the path.") from error


def read_text(path: StrPath, limit: int = limits.TEXT_BYTES) -> str:
    """The text of a UTF-8 file, without a BOM and with "\\n" for every line ending."""
    with reading(path):
        limits.check(Path(path).stat().st_size, limit, f"{path}: the size in bytes", "Check that it is the right file.")
        try:
            return Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise YolortError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: StrPath, limit: int = limits.TEXT_BYTES) -> list[tuple[int, str]]:
    """The stripped lines that are not blank, each with its number from 1."""
    lines = enumerate(read_text(path, limit).split("\n"), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_names(path: StrPath) -> tuple[str, ...]:
    """Class names, one a line."""
    names = tuple(name for _, name in read_lines(path))
    if not names:
        raise YolortError(f"{path}: holds no class names. Write one name a line.")
    limits.check(len(names), limits.CLASSES, f"{path}: the number of classes", "Check that it is a names file.")
    return names


def names_files(model: Path) -> list[Path]:
    """The .names files beside a model that can belong to no other model, with the one of its own name first.

    A file with another model's name is that model's. A file with no model's name, such as obj.names, could be for
    any model in the folder that has no file of its own.
    """
    files = sorted(model.parent.glob("*"))

    def stems(*suffixes: str) -> set[str]:
        return {file.stem.lower() for file in files if file.suffix.lower() in suffixes}

    own = model.stem.lower()
    rivals = stems(*_TAKE_NAMES_FILES) - stems(".names") - {own}
    shared = set() if rivals else stems(".names") - stems(*_MODEL_SUFFIXES) - {own}
    by_stem = {file.stem.lower(): file for file in files if file.suffix.lower() == ".names"}
    return [by_stem[stem] for stem in (own, *sorted(shared)) if stem in by_stem]


def files_under(root: Path, depth: int | None = None) -> Iterator[Path]:
    """The files that are not hidden, in a fixed order, at most `depth` folders down. Linked folders are entered."""

    def walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
        real = os.path.realpath(folder)
        if real in above:
            return
        _, folders, files = next(os.walk(folder), (folder, [], []))
        yield from (folder / name for name in sorted(files) if not name.startswith("."))
        if depth is None or len(above) < depth:
            for name in sorted(folders):
                if not name.startswith(".") and name != "__MACOSX":
                    yield from walk(folder / name, above | {real})

    return walk(root, frozenset())


def refuse_url(path: object, role: str) -> None:
    """A URL in the place of a path would put its password in the name of a file or a folder."""
    scheme, separator, _ = str(path).partition(":/")  # a Path has dropped the second slash
    if separator and scheme.lower() in urls.SCHEMES:
        raise YolortError(f"{role} needs a path, and was given a URL. URLs go in: yolort detect PLAN URL [--save DIR]")


@contextlib.contextmanager
def writing(*paths: StrPath) -> Iterator[None]:
    """Turn a failure to write `paths` into a message with the remedy for its cause."""
    for path in paths:
        refuse_url(path, "an output")
    try:
        yield
    except OSError as error:
        remedy = _WRITE_REMEDIES.get(error.errno, "Check the disk, or choose another path.")
        name, *others = paths
        what = f"{name} (with {', '.join(Path(other).name for other in others)})" if others else name
        raise YolortError(f"{what}: cannot write it ({error.strerror or error}). {remedy}") from error


@contextlib.contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds. A failure or a kill leaves `path` as it was."""
    if Path(path).parent.name.startswith(_SCRATCH):  # an enclosing block puts it in place, and reports errors
        yield Path(path)
        return
    with atomic_together(path) as (scratch,):
        yield scratch


@contextlib.contextmanager
def atomic_together(*paths: StrPath) -> Iterator[tuple[Path, ...]]:
    """Yield a scratch path for each of `paths`. If the block succeeds they all replace their files, or else none does.

    Every file is on the disk before the first is replaced, and they are replaced in the order given. A scratch path
    may be handed to `write_text` or any other function that writes through `atomic`.
    """
    with writing(*paths), contextlib.ExitStack() as stack:
        to_write = []
        targets = {}  # by scratch path
        for path in map(Path, paths):
            with writing(path):
                if path.is_dir():
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
                if path.exists() and not path.is_file():  # such as /dev/null or a pipe, which must not be replaced
                    to_write.append(path)
                    continue
                target = Path(os.path.realpath(path))  # a link stays, and the file that it names is replaced
                # A scratch folder lets the file have its own name and the usual permissions.
                nearest = next(folder for folder in target.parents if folder.exists())
                folder = tempfile.mkdtemp(prefix=_SCRATCH, dir=nearest)
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                scratch = Path(folder, target.name)
                scratch.touch()
                targets[scratch] = target
                to_write.append(scratch)
        yield tuple(to_write)
        for scratch in targets:
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        _replace_all(targets)


def _replace_all(targets: dict[Path, Path]) -> None:
    """Rename each scratch path to its target. If one rename fails, those before it are undone."""
    with contextlib.ExitStack() as undo:
        for number, (scratch, target) in enumerate(targets.items(), 1):
            for folder in reversed(target.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    undo.callback(folder.rmdir)
            if not target.exists():
                undo.callback(target.unlink, missing_ok=True)
            elif number < len(targets):
                previous = Path(tempfile.mkdtemp(dir=scratch.parent), target.name)
                try:
                    previous.hardlink_to(target)
                except OSError:  # FAT and some network file systems have no hard links
                    shutil.copy2(target, previous)
                undo.callback(previous.replace, target)
            scratch.replace(target)
        undo.pop_all()


@contextlib.contextmanager
def locked(path: Path, if_held: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another holder has it, raise the message `if_held`, or without one, wait."""
    import filelock  # it is slow to import

    lock = filelock.FileLock(path, timeout=0 if if_held else -1, thread_local=False)
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire()
        except filelock.Timeout:
            raise YolortError(str(if_held)) from None
    with held:
        yield


def write_text(path: StrPath, text: str) -> None:
    """As UTF-8. A byte of a file name that is not UTF-8 is written as an escape, which JSON reads back unchanged."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def compact_json(value: Any) -> str:
    """On one line, in ASCII."""
    return json.dumps(value, separators=(",", ":"))


def write_json(path: StrPath, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def cache_dir() -> Path:
    """Where downloads and TensorRT's caches go: `YOLORT_CACHE`, or the user's cache folder."""
    if chosen := os.environ.get("YOLORT_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("yolort")
