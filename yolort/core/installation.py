"""What is installed, and the command that installs yolort again."""

import importlib.metadata
import importlib.util
import json
import shlex
from pathlib import Path
from urllib.parse import unquote, urlparse

from yolort import _C

_NO_KERNELS_NOTE = Path(_C.__file__).with_name("no-cuda.json")  # from cmake/find_nvcc.py


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def version_of(*distributions: str) -> str | None:
    """The version of the first of these distributions that is installed."""
    found = (one.version for name in distributions for one in importlib.metadata.distributions(name=name))
    return next(found, None)


def reinstall_command() -> str:
    """From where it was installed: the name yolort on PyPI is another project's."""
    origins = (one.read_text("direct_url.json") for one in importlib.metadata.distributions(name="yolort"))
    origin = json.loads(next(filter(None, origins), "{}"))
    source = "PATH_OF_THE_YOLORT_CHECKOUT"
    if "vcs_info" in origin:
        source = f"git+{origin['url']}"
    elif "dir_info" in origin:
        source = unquote(urlparse(origin["url"]).path)
    elif origin.get("url", "").endswith(".tar.gz"):
        source = origin["url"]
    return f"pip install --force-reinstall --no-deps --no-cache-dir {shlex.quote(source)}"


def why_no_kernels() -> tuple[str, str]:
    """Why the install left the CUDA kernels out, and what to do first where the host compiler was the cause."""
    note = json.loads(_NO_KERNELS_NOTE.read_text("utf-8")) if _NO_KERNELS_NOTE.is_file() else {}
    return note.get("reason", "they were turned off"), note.get("remedy", "")
