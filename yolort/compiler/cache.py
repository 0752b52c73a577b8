"""Plans that are built on first use and kept in the cache. Finding one imports neither torch nor ONNX."""

import hashlib
import os
import platform
import re
from pathlib import Path
from typing import TYPE_CHECKING

import yolort
from yolort import _C
from yolort.backends.table import choose_backend
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, cache_dir, compact_json, locked, names_files, reading, refuse_url, writing
from yolort.common.runs import BEST, TRAINED_ON
from yolort.core.devices import DeviceName
from yolort.core.installation import version_of
from yolort.core.plan import read_plan, record_path, starts_like_a_plan

if TYPE_CHECKING:  # importing it would import torch
    from yolort.models.names import Names

_ATTEMPTS = 3
_LIBRARIES = "onnx", "onnx-ir", "onnxscript", "openvino", "tensorrt", "tensorrt-rtx", "torch"
# An ONNX tensor's "location" entry, as protobuf stores it: the key, a tag, and the length of the path that follows.
_WEIGHTS_LOCATION = re.compile(rb"\x08location\x12([\x01-\x7f])")
_CFG_TREE = re.compile(rb"^\s*tree\s*=\s*(.*?)\s*$", re.MULTILINE)


def plan_for(model: StrPath, device: DeviceName = None, names: "Names | None" = None) -> Path:
    """A plan's own path; or for a model's name or file, its plan in the cache, which is built if it is not there.

    `names` are the class names to build it with, or a file of them.
    """
    model = os.fspath(model)
    refuse_url(model, "the model")
    if _is_plan(Path(model)):
        if names is not None:
            raise YolortError(f"{model}: a plan has its own class names. Leave out --names, or build it with them.")
        return Path(model)
    for _ in range(_ATTEMPTS):
        if plan := _find_or_build(model, device, names):
            return plan
    raise YolortError(f"{model}: keeps changing while its plan is being built. Try again once it is written.")


def _find_or_build(model: str | Path, device: DeviceName, names: "Names | None") -> Path | None:
    """None if one of the model's files changed meanwhile, so that the plan may not be the one that its key names."""
    files = _files_of(Path(model), names)
    stamps = _stamps(files)
    plan = cache_dir() / "plans" / f"{_key(model, files, device, names)}.plan"
    if _is_ready(plan):
        return plan
    with locked(plan.with_suffix(".lock")):
        if _is_ready(plan):  # another process built it while this one waited
            return plan
        from yolort.compiler.build import build

        log.info("Building a plan for %s. It is kept for next time as %s", model, plan)
        with writing(plan):
            _ready_mark(plan).unlink(missing_ok=True)
        build(plan, model, names=names, device=device)
        if _stamps(_files_of(Path(model), names)) != stamps:
            return None
        with writing(plan):
            _ready_mark(plan).touch()
    return plan


def _key(model: str | Path, files: list[Path], device: DeviceName, names: "Names | None") -> str:
    """A digest of all that decides what a build gives."""
    choice = choose_backend("auto", device)
    machine = [choice.backend.title, str(choice.gpu), _processor(), os.environ.get("YOLORT_MAX_ISA", "").lower()]
    own_code = [Path(_C.__file__), *sorted(Path(yolort.__file__).parent.rglob("*.py"))]
    software = [*map(_digest, own_code), *map(version_of, _LIBRARIES)]
    content = [(file.name, _digest(file)) for file in files]
    # A built-in name wins over a file of that name, so a name with no suffix is part of the key.
    bare_name = None if Path(model).suffix and Path(model).is_file() else str(model).lower()
    listed_names = None if isinstance(names, str | os.PathLike | None) else list(names)
    parts = [machine, software, content, bare_name, listed_names]
    return hashlib.sha256(compact_json(parts).encode()).hexdigest()[:32]


def _stamps(files: list[Path]) -> list[tuple[Path, int, int, int]]:
    """What any write changes, even one that is undone afterwards."""
    stamps = []
    for file in files:
        with reading(file):
            status = file.stat()
        stamps.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps


def _opens(path: Path) -> bool:
    try:
        read_plan(path)
    except YolortError:
        return False
    return True


def _is_plan(path: Path) -> bool:
    """A plan that is missing or damaged counts, so that the error is about a plan."""
    return path.suffix.lower() in (".plan", ".engine") or starts_like_a_plan(path)


def _ready_mark(plan: Path) -> Path:
    """An empty file, made once the plan is known to have been built from what its key names."""
    return plan.with_suffix(".ready")


def _is_ready(plan: Path) -> bool:
    return _ready_mark(plan).is_file() and record_path(plan).is_file() and _opens(plan)


def _processor() -> list[str]:
    """A cache may be shared between machines, whose instruction sets decide the default precision."""
    cpuinfo = Path("/proc/cpuinfo")
    features = (
        re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    )
    return [platform.machine(), *(features[1].split() if features else [])]


def _files_of(model: Path, names: "Names | None") -> list[Path]:
    """The model's file and those that a build reads along with it. A built-in name has none."""
    model = model / BEST if model.is_dir() else model
    given = [Path(names)] if isinstance(names, str | os.PathLike) else []
    if not model.is_file():
        return given
    with reading(model):
        content = model.read_bytes()
    folder = model.parent
    others = [*names_files(model), folder / TRAINED_ON]
    if model.suffix.lower() == ".cfg":
        others += [file for file in sorted(folder.glob("*")) if file.name.lower() == f"{model.stem.lower()}.weights"]
        for tree in (Path(name.decode(errors="replace").replace("\\", "/")) for name in _CFG_TREE.findall(content)):
            for place in folder / tree, folder.parent / tree, folder / tree.name, tree:
                others += [place, place.parent / f"{place.stem}.names"]
    else:
        stored = {content[match.end() : match.end() + ord(match[1])] for match in _WEIGHTS_LOCATION.finditer(content)}
        named = [folder / name.decode(errors="replace") for name in sorted(stored)]
        others += [file for file in named if file.is_file() and file.resolve().is_relative_to(folder.resolve())]
    return [model, *given, *(file for file in others if file.is_file())]


def _digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
