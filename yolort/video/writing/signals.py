"""Ctrl-C, `kill` and hang-ups, made to leave finished videos. Python handles signals in the main thread only."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def _handled(number: int, handler: Any) -> Iterator[None]:
    before = signal.getsignal(number)
    if before is None or threading.current_thread() is not threading.main_thread():  # None: not set from Python
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """`kill`, `docker stop` and a closed terminal raise KeyboardInterrupt, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.enter_context(_handled(number, signal.default_int_handler))
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes during the block takes effect at its end."""
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in (signal.SIGINT, *_ENDINGS)}
    held: dict[int, Any] = {}
    try:
        with contextlib.ExitStack() as stack:
            for number, handler in handlers.items():
                if callable(handler):
                    stack.enter_context(_handled(number, held.__setitem__))
            yield
    finally:
        for number, frame in held.items():
            handlers[number](number, frame)
