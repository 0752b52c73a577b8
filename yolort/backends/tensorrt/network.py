"""Running a TensorRT or TensorRT for RTX engine."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from yolort.backends.cuda_graph.engine import BoundStep
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.tensorrt.libraries import RTX, TITLES, library, start
from yolort.backends.tensorrt.plugins import load_plugins
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import atomic, cache_dir
from yolort.core.plan import Plan

BATCH_1_PROFILE = 1  # profile 0 serves every batch, and is tuned for the largest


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

    def __init__(
        self, context: Any, loaded: LoadedEngine, stream: CudaStream, heads: list[Tensor], *used: object
    ) -> None:
        self._context, self._loaded, self._stream, self._heads, self._used = context, loaded, stream, heads, used

    def run(self) -> Sequence[Tensor]:
        self._loaded.check(self._context.execute_async_v3(self._stream.handle), "run the engine")
        return self._heads

    def is_capturable(self) -> bool:
        return bool(self._context.is_stream_capturable(self._stream.handle))

    def __del__(self) -> None:
        del self._context


class TensorRtNetwork:
    interleaved = False

    def __init__(self, plan: Plan) -> None:
        info = plan.info
        self._plan, self._is_rtx = plan, info.built_for["runtime"] == RTX
        self.executor = TITLES[info.built_for["runtime"]]
        self._scratch: dict[CudaStream, Tensor] = {}
        if info.plugins:
            load_plugins()
        try:
            self._loaded = LoadedEngine(info.built_for["runtime"], plan.payload)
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

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> BoundStep:
        loaded, device = self._loaded, stream.device.torch_device
        context = loaded.engine.create_execution_context(self._context_options)
        try:
            loaded.check(context is not None, "make a context")
            if len(tensors["images"]) == 1 and loaded.engine.num_optimization_profiles > BATCH_1_PROFILE:
                selected = context.set_optimization_profile_async(BATCH_1_PROFILE, stream.handle)
                loaded.check(selected, "select the profile for batch 1")
            attached = loaded.attach(context, tensors, device)
        except YolortError as error:
            raise self._plan.cannot_run(str(error)) from error
        if stream not in self._scratch:  # the contexts of one stream never run together, so they share it
            self._scratch[stream] = torch.empty(
                max(loaded.engine.device_memory_size_v2, 1), dtype=torch.uint8, device=device
            )
        context.set_device_memory(self._scratch[stream].data_ptr(), len(self._scratch[stream]))
        heads = [attached[f"head{index}"] for index in range(len(self._plan.info.head_shapes))]
        bound = _Context(context, loaded, stream, heads, attached, self)
        return BoundStep(bound.run, bound.is_capturable) if self._is_rtx else BoundStep(bound.run)

    def warmed(self) -> None:
        self._plan = replace(self._plan, payload=b"")  # the engine's bytes are no longer needed
        if self._is_rtx and (kernels := self._cache.serialize()) is not None:
            try:
                with atomic(self._cache_path) as scratch:
                    scratch.write_bytes(kernels)
            except YolortError as error:
                log.warning("The compiled kernels are not kept, so the next start is as slow: %s", error)
