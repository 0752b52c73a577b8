"""What is installed, and the command that installs yolort again."""

import importlib.util
import json
import shlex
from pathlib import Path

from yolort import _C
from yolort.common.extras import install_source

_NO_KERNELS_NOTE = Path(_C.__file__).with_name("no-cuda.json")  # from cmake/find_nvcc.py


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def version_of(*distributions: str) -> str | None:
    """The version of the first of these distributions that is installed."""
    from importlib import metadata  # here, since it is slow to import

    found = (one.version for name in distributions for one in metadata.distributions(name=name))
    return next(found, None)


def reinstall_command() -> str:
    """The command that compiles and installs yolort again, and leaves other packages alone."""
    return f"pip install --force-reinstall --no-deps --no-cache-dir {shlex.quote(install_source())}"


def why_no_kernels() -> tuple[str, str]:
    """Why the install left the CUDA kernels out, and what to do first where the host compiler was the cause."""
    note = json.loads(_NO_KERNELS_NOTE.read_text("utf-8")) if _NO_KERNELS_NOTE.is_file() else {}
    return note.get("reason", "they were turned off"), note.get("remedy", "")
