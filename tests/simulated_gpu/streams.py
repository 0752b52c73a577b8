"""torch.cuda: devices, streams, events and graphs."""

import contextlib
import itertools
import time

import torch
from torch.utils._python_dispatch import _disable_current_modes

from simulated_gpu.driver import H100, private_streams
from simulated_gpu.state import GPU_COUNT, CudaError, gpu_number, refuse_in_capture, thread

POOL = 32  # torch deals out this many streams in turn
_turns = [itertools.cycle(range(POOL)) for _ in range(GPU_COUNT)]
_capturing = set()  # streams, whichever thread captures them


class Stream:
    def __init__(self, device=None, handle=None):
        self.gpu = gpu_number(device)
        self.device = torch.device("cuda", self.gpu)
        self.cuda_stream = 1 + POOL * self.gpu + next(_turns[self.gpu]) if handle is None else handle

    def __eq__(self, other):
        return isinstance(other, Stream) and hash(self) == hash(other)

    def __hash__(self):
        return hash((self.gpu, self.cuda_stream))

    def synchronize(self):
        refuse_in_capture("waiting for a stream")
        if self in _capturing:
            raise CudaError("waiting for a stream that another thread is capturing")

    def wait_stream(self, other):
        if thread.graph is not None and other in _capturing:
            thread.graph.follow(self, other)
        elif self in _capturing or other in _capturing:
            raise CudaError("a wait between a stream that is capturing and one that is not")


def external_stream(handle, device):
    if private_streams.get(handle) != gpu_number(device):
        raise CudaError(f"the stream {handle} is not one of {device}")
    return Stream(device, handle)


def default_stream(device=None):
    return Stream(device, handle=0)


def current_stream(device=None):
    return thread.streams.get(gpu_number(device)) or default_stream(device)


def set_device(device):
    thread.gpu = gpu_number(device)


@contextlib.contextmanager
def on_device(device):
    before, thread.gpu = thread.gpu, gpu_number(device)
    try:
        yield
    finally:
        thread.gpu = before


@contextlib.contextmanager
def on_stream(stream):
    before, thread.streams = thread.streams, thread.streams | {stream.gpu: stream}
    try:
        with on_device(stream.gpu):
            yield
    finally:
        thread.streams = before


def set_stream(stream):
    thread.gpu = stream.gpu
    thread.streams = thread.streams | {stream.gpu: stream}


def wait_for_device(device=None):
    if any(stream.gpu == gpu_number(device) for stream in list(_capturing)):
        raise CudaError("waiting for the device is not permitted while a stream is capturing")


def submit(gpu, work):
    """Do `work` on a GPU's current stream: now, or at each replay of the graph that is being captured."""
    stream = current_stream(gpu)
    if thread.graph is not None and stream in _capturing:
        thread.graph.add(stream, work)
    elif thread.graph is not None:
        raise CudaError("work on another stream than the one being captured would be missing from the graph")
    elif stream in _capturing:
        raise CudaError("work on a stream that another thread is capturing would enter its graph")
    else:
        work()


class Graph:
    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.stream = current_stream()
        if self.stream == default_stream() or _capturing:
            raise CudaError("a capture needs a stream other than the default, and no other capture under way")
        self.steps = []
        self._behind = {self.stream: set()}  # the steps that each stream has queued or waits for
        _capturing.add(self.stream)
        thread.graph = self

    def add(self, stream, work):
        self.steps.append(work)
        self._behind[stream].add(work)

    def follow(self, stream, other):
        _capturing.add(stream)
        self._behind[stream] = self._behind.get(stream, set()) | self._behind[other]

    def capture_end(self):
        _capturing.clear()
        thread.graph = None
        if set(self.steps) != self._behind[self.stream]:
            raise CudaError("a capture ended with work on a side stream that was not joined")

    def replay(self):
        with on_device(self.stream.gpu):  # as torch does
            submit(self.stream.gpu, self._run)

    def _run(self):
        no_autocast = torch.autocast("cpu", enabled=False)
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode(), no_autocast:
            for step in self.steps:
                step()


class Event:
    def __init__(self, enable_timing=False):
        self._time = None

    def record(self, stream=None):
        self._time = time.perf_counter()

    def synchronize(self):
        refuse_in_capture("waiting for an event")

    def elapsed_time(self, end):
        return 1e3 * (end._time - self._time)


def install():
    replacements = {
        "CUDAGraph": Graph,
        "Event": Event,
        "ExternalStream": external_stream,
        "Stream": Stream,
        "_sleep": lambda cycles: None,
        "current_device": lambda: thread.gpu,
        "current_stream": current_stream,
        "default_stream": default_stream,
        "device": on_device,
        "device_count": lambda: GPU_COUNT,
        "empty_cache": wait_for_device,
        "get_device_capability": lambda device=None: H100[1],
        "get_device_name": lambda device=None: H100[0],
        "get_rng_state": lambda device=None: torch.zeros(16, dtype=torch.uint8),
        "graph_pool_handle": lambda: (0, 1),
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: thread.graph is not None,
        "is_initialized": lambda: True,
        "manual_seed": lambda seed: None,
        "manual_seed_all": lambda seed: None,
        "memory_reserved": lambda device=None: 0,
        "set_device": set_device,
        "set_rng_state": lambda state, device=None: None,
        "set_stream": set_stream,
        "stream": on_stream,
        "synchronize": wait_for_device,
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    torch.version.cuda = "13.0"
    torch.accelerator.current_accelerator = lambda check_available=False: None  # its calls go straight to CUDA
