"""Plans that are built on first use and kept in the cache. Finding one imports neither torch nor ONNX."""

import hashlib
import platform
import re
from pathlib import Path

import yolort
from yolort.backends.table import choose_backend
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import cache_dir, compact_json, reading, refuse_url, writing
from yolort.common.runs import BEST
from yolort.core.devices import DeviceName
from yolort.core.installation import version_of
from yolort.core.plan import read_plan, record_path

_RUNTIMES = "openvino", "tensorrt", "tensorrt-rtx", "torch"
# An ONNX tensor's "location" entry, as protobuf stores it: the key, a tag, and the length of the path that follows.
_WEIGHTS_LOCATION = re.compile(rb"\x08location\x12([\x01-\x7f])")
_CFG_TREE = re.compile(rb"^\s*tree\s*=\s*(.*?)\s*$", re.MULTILINE)


def plan_for(model: str | Path, device: DeviceName = None) -> Path:
    """A plan's own path; or for a model's name or file, its plan in the cache, which is built if it is not there."""
    refuse_url(model, "the model")
    path = Path(model)
    if _is_plan(path):
        return path
    choice = choose_backend("auto", device)
    machine = [choice.backend.title, str(choice.gpu), _processor(), *map(version_of, _RUNTIMES)]
    # A file that only has a built-in model's name is not what gets built, so a bare name is part of the key.
    content = [*map(_digest, _files_of(path)), path.suffix.lower() or str(model).lower()]
    key = hashlib.sha256(compact_json([yolort.__version__, machine, content]).encode()).hexdigest()[:32]
    plan = cache_dir() / "plans" / f"{key}.plan"
    if _is_whole(plan):
        return plan
    import filelock  # it is slow to import

    with writing(plan):
        plan.parent.mkdir(parents=True, exist_ok=True)
        (lock := filelock.FileLock(plan.with_suffix(".lock"))).acquire()
    try:
        if not _is_whole(plan):  # another process may have built it while this one waited
            from yolort.compiler.build import build

            log.info("Building a plan for %s. It is kept for next time as %s", model, plan)
            build(plan, model, device=device)
    finally:
        lock.release()
    return plan


def _opens(path: Path) -> bool:
    try:
        read_plan(path)
    except YolortError:
        return False
    return True


def _is_plan(path: Path) -> bool:
    """A plan that is missing or damaged counts, so that the error is about a plan."""
    return path.suffix.lower() in (".plan", ".engine") or _opens(path)


def _is_whole(plan: Path) -> bool:
    return record_path(plan).is_file() and _opens(plan)


def _processor() -> list[str]:
    """A cache may be shared between machines, whose instruction sets decide the default precision."""
    cpuinfo = Path("/proc/cpuinfo")
    features = (
        re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    )
    return [platform.machine(), *(features[1].split() if features else [])]


def _files_of(model: Path) -> list[Path]:
    """The model's file and those that a build reads along with it. A built-in name has none."""
    model = model / BEST if model.is_dir() else model
    if not model.is_file():
        return []
    with reading(model):
        content = model.read_bytes()
    folder = model.parent
    others = [file for file in sorted(folder.glob("*")) if file.suffix.lower() == ".names"]
    if model.suffix.lower() == ".cfg":
        others += [file for file in sorted(folder.glob("*")) if file.name.lower() == f"{model.stem.lower()}.weights"]
        for tree in (Path(name.decode(errors="replace").replace("\\", "/")) for name in _CFG_TREE.findall(content)):
            others += [folder / tree, folder.parent / tree, folder / tree.name, tree]
    else:
        names = {content[match.end() : match.end() + ord(match[1])] for match in _WEIGHTS_LOCATION.finditer(content)}
        named = [folder / name.decode(errors="replace") for name in sorted(names)]
        others += [file for file in named if file.is_file() and file.resolve().is_relative_to(folder.resolve())]
    return [model, *(file for file in others if file.is_file())]


def _digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
