"""CUDA and threads: the lock around captures, and carrying a caller's stream and context into another thread."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

# Held while a graph is captured, since torch allows one capture in a process; and by whatever waits for the whole
# device, such as building or warming an engine, since that ends a capture in any thread.
capture_lock = threading.RLock()


def callers_cuda(gpu: int | None) -> Callable[[], AbstractContextManager[None]]:
    """Note what is current here in torch, CuPy and PyCUDA. The result makes it current in another thread."""
    torch, cupy, pycuda = (sys.modules.get(name) for name in ("torch", "cupy", "pycuda.driver"))
    torch_stream = torch.cuda.current_stream(gpu) if torch and torch.cuda.is_initialized() else None
    cupy_stream = cupy.cuda.get_current_stream() if cupy and gpu is not None else None
    cupy_device = cupy.cuda.Device().id if cupy and gpu is not None else None
    context: Any = pycuda.Context.get_current() if pycuda and gpu is not None else None

    @contextlib.contextmanager
    def adopt() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if context is not None:
                context.push()
                stack.callback(context.pop)
            if torch and torch_stream is not None:
                stack.enter_context(torch.cuda.stream(torch_stream))
            if cupy and cupy_stream is not None:
                stack.enter_context(cupy.cuda.Device(cupy_device))
                stack.enter_context(cupy_stream)
            yield

    return adopt
