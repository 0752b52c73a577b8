"""Everything that the GPU pipeline asks of CUDA itself: a stream, pinned memory, graphs and events."""

import collections
import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch

from yolort.core import driver
from yolort.core.cuda_threads import capture_lock
from yolort.ops.device import KernelDevice

_spare_capture_streams: dict[int, list[torch.cuda.Stream]] = collections.defaultdict(list)  # by GPU


def _capture_stream(index: int, owner: object) -> torch.cuda.Stream:
    """A stream that only `owner` has, while it lives.

    It is not one of the 32 that torch deals out in turn, where another thread's work could enter the graph. Nor do two
    owners share one: torch keeps a cuBLAS workspace for each stream, and graphs that run together would share that.
    """
    spare = _spare_capture_streams[index]
    stream = spare.pop() if spare else torch.cuda.ExternalStream(driver.new_stream(index), torch.device("cuda", index))
    weakref.finalize(owner, spare.append, stream)
    return stream


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying a dead graph or engine would end a capture, and the collector may do that at any allocation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaStream:
    """One stream of one GPU."""

    def __init__(self, index: int) -> None:
        self.device = KernelDevice(torch.device("cuda", index))
        self._index = index
        self._stream = torch.cuda.Stream(index)
        with capture_lock:
            self._for_capture = _capture_stream(index, self)
        self._side_streams: dict[int, torch.cuda.Stream] = {}
        self._pool = torch.cuda.graph_pool_handle()  # its graphs never run together, so they share their memory

    @property
    def handle(self) -> int:
        """Where work is queued now: inside `active`, its own stream or the one that is being captured."""
        return torch.cuda.current_stream(self._index).cuda_stream

    def pinned(self, size: int) -> torch.Tensor:
        return torch.zeros(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Makes the device and the stream current in this thread."""
        # `torch.cuda.stream` would add 20 us to each frame.
        with torch.cuda.device(self._index):
            callers = torch.cuda.current_stream(self._index)
            torch.cuda.set_stream(self._stream)
            try:
                # A buffer made in a caller's inference mode could not be written by a later call outside it.
                with torch.inference_mode(False), torch.no_grad():
                    yield
            finally:
                torch.cuda.set_stream(callers)

    @contextlib.contextmanager
    def forks(self) -> Iterator[Callable[[int], AbstractContextManager[object]]]:
        """Gives `fork(number)`, inside which work goes to that side stream, after all that the current stream holds.

        At the end, the current stream waits for every side stream. In a graph they become parallel branches.
        """
        current = torch.cuda.current_stream(self._index)
        used = set()

        def fork(number: int) -> AbstractContextManager[object]:
            if number not in self._side_streams:
                self._side_streams[number] = _capture_stream(self._index, self)
            self._side_streams[number].wait_stream(current)
            used.add(number)
            return torch.cuda.stream(self._side_streams[number])

        try:
            yield fork
        finally:
            for number in sorted(used):
                current.wait_stream(self._side_streams[number])

    def follow_caller(self, device: torch.device) -> None:
        """Later work waits for what the caller has queued on its current stream of `device`."""
        self._stream.wait_stream(torch.cuda.current_stream(device))

    def lead_caller(self) -> None:
        """The caller's current stream waits for what is queued here."""
        torch.cuda.current_stream(self._index).wait_stream(self._stream)

    def wait(self) -> None:
        self._stream.synchronize()

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work`, which this thread has run before, and return what launches it on the current stream."""
        graph = torch.cuda.CUDAGraph()
        with capture_lock, _no_collection(), torch.cuda.stream(self._for_capture):
            torch.cuda.empty_cache()  # a capture can neither use nor free what the warm-up left in torch's cache
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return functools.partial(self._replay, graph)

    def _replay(self, graph: torch.cuda.CUDAGraph) -> None:
        """A method, so that a graph keeps this object's capture stream from going to another owner."""
        graph.replay()

    def milliseconds(self, work: Callable[[], None], repeats: int = 20) -> float:
        """The device's time for one `work`, with the launches back to back."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()
        start.record(self._stream)
        for _ in range(repeats):
            work()
        end.record(self._stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / repeats
