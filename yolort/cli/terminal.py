"""What every command's output passes through: no secret or escape code is shown, and no failed write goes unnoticed."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from typer.core import TyperGroup

from yolort.common import urls
from yolort.common.console import log, printable
from yolort.common.extras import explaining_missing_packages
from yolort.common.files import refuse_url, writing


def _safe(text: str) -> str:
    return printable(urls.redact_within(text), keep_newlines=True)


def print_error(message: str) -> None:
    print(f"error: {_safe(message)}", file=sys.stderr)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _safe(super().format(record))


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


class Commands(TyperGroup):
    """Typer's usage errors quote what was typed, which may be a URL with its password."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._typed = list(args)
        with self._safe_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        command, *arguments = self._typed
        if command in self.commands and command != "detect":  # which checks its own, since its sources may be URLs
            for argument in arguments:
                refuse_url(argument.split("=", 1)[-1] if argument.startswith("--") else argument, f"yolort {command}")
        with self._safe_usage_errors(), explaining_missing_packages(f"yolort {command}"):
            return super().invoke(ctx)

    @contextlib.contextmanager
    def _safe_usage_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            usage: Any = error  # by its interface, since the class has moved between Click and Typer
            if hasattr(usage, "format_message"):
                for typed in sorted(self._typed, key=len, reverse=True):
                    usage.message = usage.message.replace(typed, urls.redact_mistyped(typed))
                usage.message = _safe(usage.message)
            raise


class _CheckedOutput:
    """Standard output, whose failure to write is a `YolortError`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text == "":  # Click tries the stream with this, and would hide the error
            return 0
        with self._checked():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._checked():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # What is still buffered would fail again when Python exits.
            with contextlib.suppress(io.UnsupportedOperation), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):  # as after `| head`, which needs no message
                sys.exit(1)
            with writing("standard output"):
                raise


@contextlib.contextmanager
def checked_stdout() -> Iterator[None]:
    if sys.stdout is None:  # the process was started with it closed
        yield
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names and paths may be in any script
    output: Any = _CheckedOutput(sys.stdout)
    with contextlib.redirect_stdout(output):
        try:
            yield
        finally:
            output.flush()
