"""Importing TensorRT or TensorRT for RTX, and saying why one cannot be used."""

import functools
import importlib
from typing import Any

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core import driver
from yolort.core.devices import Obstacle
from yolort.core.driver import Gpu
from yolort.core.installation import is_installed, version_of

FULL, RTX = "tensorrt", "tensorrt_rtx"  # the two runtimes, by their modules
TITLES = {FULL: "TensorRT", RTX: "TensorRT for RTX"}
OLDEST = 10, 3
_NEWEST_CUDA = 13  # what NVIDIA's packages are built for, unless their name says otherwise


def _package(runtime: str) -> str:
    return runtime.replace("_", "-")


def _driver_major() -> int:
    return (driver.cuda_version() or (_NEWEST_CUDA, 0))[0]


def install_command(runtime: str) -> str:
    """For this machine's driver."""
    return f"pip install --upgrade {_package(runtime)}" + ("" if _driver_major() >= _NEWEST_CUDA else "-cu12")


def installed_version(runtime: str) -> str | None:
    package = _package(runtime)
    return version_of(package, f"{package}-cu{_NEWEST_CUDA}", f"{package}-cu12")


def obstacle(runtime: str, gpu: Gpu | None) -> Obstacle | None:
    """Why a runtime cannot be used on this machine, with `gpu` if there is one."""
    title, install, newest = TITLES[runtime], install_command(runtime), f"{_package(runtime)}-cu{_NEWEST_CUDA}"
    if not is_installed(runtime):
        return Obstacle(f"{title} is not installed", install)
    if gpu and (runs := _driver_major()) < _NEWEST_CUDA and version_of(f"{newest}-bindings"):
        # Both versions install the same module, so a half-removed one is installed again in full.
        remove = f"pip uninstall -y {_package(runtime)} {newest} {newest}-bindings {newest}-libs"
        reason = f"the driver runs CUDA {runs}, but {title} was built for {_NEWEST_CUDA}"
        return Obstacle(reason, f"{remove} && {install} --force-reinstall")
    try:
        trt = library(runtime)[0]
    except YolortError as error:
        return Obstacle(f"{title} cannot be imported ({error.__cause__})", f"{install} --force-reinstall")
    if runtime == FULL and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST:
        return Obstacle(f"TensorRT {trt.__version__} is older than 10.3", install)
    if runtime == RTX and gpu and not hasattr(trt.ComputeCapability, "SM{}{}".format(*gpu.capability)):
        return Obstacle(f"{title} does not support {gpu}", install_command(FULL))
    return None


def _create(runtime: str, kind: str) -> Any:
    """A new Builder or Runtime; or an `Obstacle`. Where CUDA cannot start, TensorRT's bindings raise a TypeError."""
    trt, logger = library(runtime)
    try:
        return getattr(trt, kind)(logger)
    except TypeError:
        reason = f"{TITLES[runtime]} cannot start ({logger.explain()})"
        return Obstacle(reason, f"{install_command(runtime)} --force-reinstall")


def why_no_builder(runtime: str) -> Obstacle | None:
    return created if isinstance(created := _create(runtime, "Builder"), Obstacle) else None


def start(runtime: str, kind: str) -> Any:
    """A new Builder or Runtime."""
    if isinstance(created := _create(runtime, kind), Obstacle):
        raise YolortError(f"{created}. Or build with --backend cuda.")
    return created


@functools.cache
def library(runtime: str) -> tuple[Any, Any]:
    """The module, and the one logger that the process gives it. `logger.errors` has the latest errors."""
    if runtime not in TITLES:
        raise YolortError(f"the runtime {runtime!r} is not known. Build the plan again.")
    try:
        trt: Any = importlib.import_module(runtime)
    except (ImportError, OSError) as error:
        raise YolortError(f"{runtime} cannot be imported ({error}). Run: {install_command(runtime)}") from error

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors = [*self.errors[-2:], message]
            log.debug("TensorRT: %s", message)

        def explain(self) -> str:
            errors, self.errors = self.errors, []
            return "; ".join(errors) or "it gave no reason"

    return trt, Logger()
