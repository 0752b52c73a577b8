"""The `yolort` command: a thin layer on the API, one module a command. Heavy imports stay inside the commands."""

import importlib
import sys
import warnings
from typing import Annotated

import typer

import yolort
from yolort.cli.terminal import Commands, checked_stdout, logging_to_stderr, print_error
from yolort.common.errors import YolortError
from yolort.common.urls import redact_exception

COMMANDS = ("demo", "train", "anchors", "build", "detect", "val", "verify", "bench", "info", "export", "doctor")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"yolort {yolort.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run, score and fine-tune YOLO models: boxes, masks, keypoints and rotated boxes."""


def main(arguments: list[str] | None = None) -> None:
    app = typer.Typer(
        rich_markup_mode=None,
        cls=Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=_root,
    )
    for name in COMMANDS:
        command = importlib.import_module(f"yolort.cli.{name}").command
        app.command(name, short_help=command.__doc__)(command)  # or the list of commands would cut it short
    try:
        with logging_to_stderr(), checked_stdout(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's, which is below yolort's limit
            app(arguments, prog_name="yolort")
    except YolortError as error:
        print_error(str(error))
        sys.exit(1)
    except Exception as error:
        redact_exception(error)
        if not isinstance(error, OSError) or error.filename is None:
            raise
        print_error(f"{error.filename}: {error.strerror}. Check the path.")
        sys.exit(1)
