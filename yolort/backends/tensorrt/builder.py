"""From an ONNX model to a serialised TensorRT engine."""

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from typing import Any

import onnx

from yolort.backends.backend import CompileError
from yolort.backends.tensorrt.libraries import FULL, library, start
from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import atomic, cache_dir
from yolort.core.cuda_threads import capture_lock
from yolort.core.driver import Gpu
from yolort.graph.precision import spelled_out


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, and is raised at the end. Raised in a callback, TensorRT's bindings would swallow it."""
    pressed, usual = threading.Event(), signal.default_int_handler
    if ours := threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is usual:
        signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        if ours:
            signal.signal(signal.SIGINT, usual)
    if pressed.is_set():
        raise KeyboardInterrupt


def _monitor(trt: Any, bar: Any, cancelled: threading.Event) -> Any:
    class Monitor(trt.IProgressMonitor):
        """One bar for each of TensorRT's nested phases. An exception here would cancel the build."""

        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.tasks: dict[str, Any] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.tasks[phase_name] = bar.add_task(phase_name, total=num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            if phase_name in self.tasks:
                bar.update(self.tasks[phase_name], completed=step + 1)
            return not cancelled.is_set()

        def phase_finish(self, phase_name: str) -> None:
            if phase_name in self.tasks:
                bar.remove_task(self.tasks.pop(phase_name))

    return Monitor()


def build_engine(model: onnx.ModelProto, runtime: str, gpu: Gpu | None, batch: int, name: str = "") -> bytes:
    """Strongly typed: the graph's own types decide the precision. Full TensorRT builds on the current device."""
    trt, logger = library(runtime)
    builder = start(runtime, "Builder")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, graph = trt.OnnxParser(network, logger), spelled_out(model).SerializeToString()
    if not parser.parse(graph):
        errors = "; ".join(parser.get_error(index).desc() for index in range(min(parser.num_errors, 3)))
        raise CompileError(f"TensorRT cannot read the network ({errors}). Use another --precision or --backend.")
    network.name = name
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    for largest in [batch, 1] if batch > 1 else [1]:  # see BATCH_1_PROFILE
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            rest = tuple(tensor.shape)[1:]
            profile.set_shape(tensor.name, (1, *rest), (largest, *rest), (largest, *rest))
        config.add_optimization_profile(profile)

    timings = None
    if runtime == FULL:
        key = re.sub(r"[^\w.]+", "-", f"{trt.__version__}-{gpu}").strip("-")
        timings = cache_dir() / "tensorrt" / f"{key}.timings"
        cache = config.create_timing_cache(timings.read_bytes() if timings.is_file() else b"")
        if cache is None or not config.set_timing_cache(cache, False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)
    else:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # without it the engine cannot be captured
        if gpu and gpu.capability == (7, 5):  # the default is Ampere and later
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM75, 0)

    with capture_lock, progress() as bar, _deferred_interrupt() as cancelled:
        config.progress_monitor = _monitor(trt, bar, cancelled)
        engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise CompileError(
            f"TensorRT could not build the engine ({logger.explain()}). Try another --precision or --batch."
        )
    if timings and (measured := config.get_timing_cache().serialize()) is not None:
        with contextlib.suppress(YolortError), atomic(timings) as scratch:
            scratch.write_bytes(measured)
            log.info("Timing cache: %s", timings)
    return bytes(engine)
