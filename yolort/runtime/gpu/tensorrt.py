"""Running a TensorRT or TensorRT for RTX engine."""

import contextlib
import functools
import hashlib
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from yolort.console import log
from yolort.errors import YolortError
from yolort.files import atomic, cache_dir
from yolort.runtime import driver
from yolort.runtime.devices import Obstacle
from yolort.runtime.driver import Gpu
from yolort.runtime.gpu.pipeline import Step
from yolort.runtime.gpu.plugin_library import why_no_plugins
from yolort.runtime.gpu.queue import Queue
from yolort.runtime.installation import is_installed, version_of
from yolort.runtime.plan import FULL, RTX, Description, Plan

TITLES = {FULL: "TensorRT", RTX: "TensorRT for RTX"}
OLDEST = 10, 3
BATCH_1_PROFILE = 1  # profile 0 serves every batch, and is tuned for the largest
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


def start(runtime: str, kind: str) -> Any:
    """A new Builder or Runtime. Where CUDA cannot start, TensorRT's bindings raise a TypeError."""
    trt, logger = library(runtime)
    try:
        return getattr(trt, kind)(logger)
    except TypeError as error:
        raise YolortError(
            f"{TITLES[runtime]} cannot start ({logger.explain()}). Use --backend cuda, or install the one for this "
            f"driver: {install_command(runtime)} --force-reinstall"
        ) from error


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


def why_not(description: Description, gpu: Gpu) -> str | None:
    """Why an engine does not fit this machine. TensorRT itself has the last word when the engine is loaded."""
    built_for = description.built_for
    runtime = built_for.get("runtime", "")
    if runtime not in TITLES:
        return f"it needs the runtime {runtime!r}, which is not known"
    if in_the_way := obstacle(runtime, gpu):
        return f"it needs {TITLES[runtime]} {built_for.get('version')}, but {in_the_way}"
    if runtime == RTX:
        return None
    if (version := library(runtime)[0].__version__) != built_for.get("version"):
        return f"it was built with TensorRT {built_for.get('version')}, and this is {version}"
    if "{}.{}".format(*gpu.capability) != built_for.get("capability"):
        return f"it was built for {built_for.get('gpu')}, and this is {gpu}"
    if description.plugins and (reason := why_no_plugins(version)):
        return f"it needs yolort's plugins, but {reason}"
    return None


class LoadedEngine:
    """An engine, with contexts whose tensors are torch's."""

    def __init__(self, runtime: str, payload: bytes) -> None:
        self.trt, self.logger = library(runtime)
        self._runtime = start(runtime, "Runtime")
        # yolort's plans embed no host code. The first setting stops only an embedded runtime. The second stops an
        # embedded plugin library too, since TensorRT must write that to a file to load it.
        self._runtime.engine_host_code_allowed = False
        self._runtime.tempfile_control_flags = 0
        self.engine = self._runtime.deserialize_cuda_engine(payload)
        self.check(self.engine is not None, "load the engine")
        self.names = [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)]

    def check(self, succeeded: bool, what: str) -> None:
        if not succeeded:
            raise YolortError(f"TensorRT could not {what} ({self.logger.explain()})")

    def is_input(self, name: str) -> bool:
        return bool(self.engine.get_tensor_mode(name) == self.trt.TensorIOMode.INPUT)

    def attach(self, context: Any, tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        """Give a context its tensors, and make the outputs that are not among them. The caller keeps them alive."""
        self.check(context is not None, "make a context")
        for name in filter(self.is_input, self.names):
            self.check(context.set_input_shape(name, tuple(tensors[name].shape)), f"set the shape of {name}")
        types = {self.trt.float32: torch.float32, self.trt.float16: torch.float16, self.trt.int32: torch.int32}
        attached = {}
        for name in self.names:
            shape, dtype = tuple(context.get_tensor_shape(name)), types[self.engine.get_tensor_dtype(name)]
            tensor = tensors[name] if name in tensors else torch.empty(shape, dtype=dtype, device=device)
            if (tuple(tensor.shape), tensor.dtype) != (shape, dtype):
                raise YolortError(f"the engine's {name} is {dtype} {shape}, unlike what its description says")
            self.check(context.set_tensor_address(name, tensor.data_ptr()), f"set the address of {name}")
            attached[name] = tensor
        return attached


class _Context:
    """An execution context, with all that must outlive it."""

    def __init__(self, context: Any, loaded: LoadedEngine, queue: Queue, heads: list[Tensor], *used: object) -> None:
        self._context, self._loaded, self._queue, self._heads, self._used = context, loaded, queue, heads, used

    def run(self) -> Sequence[Tensor]:
        self._loaded.check(self._context.execute_async_v3(self._queue.handle), "run the engine")
        return self._heads

    def is_capturable(self) -> bool:
        return bool(self._context.is_stream_capturable(self._queue.handle))

    def __del__(self) -> None:
        del self._context


class TensorRtNetwork:
    interleaved = False

    def __init__(self, plan: Plan) -> None:
        description = plan.description
        self._plan, self._is_rtx = plan, description.built_for["runtime"] == RTX
        self._scratch: dict[Queue, Tensor] = {}
        if description.plugins:
            from yolort.runtime.gpu.plugins import load_plugins

            load_plugins()
        try:
            self._loaded = LoadedEngine(description.built_for["runtime"], plan.payload)
        except YolortError as error:
            raise plan.cannot_run(str(error)) from error
        trt = self._loaded.trt
        self._context_options = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._is_rtx:
            self._context_options = self._rtx_config(hashlib.sha256(plan.payload).hexdigest()[:32])

    def _rtx_config(self, key: str) -> Any:
        """TensorRT for RTX compiles its kernels at load time: for each shape at once, and only the first time."""
        trt, config = self._loaded.trt, self._loaded.engine.create_runtime_config()
        self._loaded.check(config is not None, "make a runtime configuration")
        config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._cache, self._cache_path = config.create_runtime_cache(), cache_dir() / "tensorrt-rtx" / f"{key}.cache"
        with contextlib.suppress(OSError):
            self._cache.deserialize(self._cache_path.read_bytes())  # it refuses one of another GPU or version
        config.set_runtime_cache(self._cache)
        return config

    def bind(self, queue: Queue, tensors: Mapping[str, Tensor]) -> Step:
        loaded, device = self._loaded, queue.target.device
        context = loaded.engine.create_execution_context(self._context_options)
        try:
            loaded.check(context is not None, "make a context")
            if len(tensors["images"]) == 1 and loaded.engine.num_optimization_profiles > BATCH_1_PROFILE:
                selected = context.set_optimization_profile_async(BATCH_1_PROFILE, queue.handle)
                loaded.check(selected, "select the profile for batch 1")
            attached = loaded.attach(context, tensors, device)
        except YolortError as error:
            raise self._plan.cannot_run(str(error)) from error
        if queue not in self._scratch:  # the contexts of one stream never run together, so they share it
            self._scratch[queue] = torch.empty(
                max(loaded.engine.device_memory_size_v2, 1), dtype=torch.uint8, device=device
            )
        context.set_device_memory(self._scratch[queue].data_ptr(), len(self._scratch[queue]))
        heads = [attached[f"head{index}"] for index in range(len(self._plan.description.head_shapes))]
        bound = _Context(context, loaded, queue, heads, attached, self)
        return Step(bound.run, bound.is_capturable) if self._is_rtx else Step(bound.run)

    def warmed(self) -> None:
        self._plan = Plan(self._plan.path, self._plan.description, b"")  # the engine's bytes are no longer needed
        if self._is_rtx and (kernels := self._cache.serialize()) is not None:
            try:
                with atomic(self._cache_path) as scratch:
                    scratch.write_bytes(kernels)
            except YolortError as error:
                log.warning("The compiled kernels are not kept, so the next start is as slow: %s", error)
