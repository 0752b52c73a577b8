"""Naming the command that adds a package which the serving install leaves out."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from urllib.parse import unquote, urlparse

from yolort.common.errors import YolortError

# The extra of pyproject.toml that brings each module.
EXTRAS = {
    "imagecodecs": "16-bit",
    "av": "video",
    "m3u8": "video",
    "requests": "video",
    "urllib3": "video",
    "pillow_heif": "heic",
} | dict.fromkeys(
    "defusedxml matplotlib ml_dtypes onnx onnx_ir onnxscript pooch pycocotools safetensors timm torch yaml".split(),
    "full",
)


class MissingPackageError(YolortError):
    """A package that the complete install has is not installed."""


def install_source() -> str:
    """Where yolort was installed from, as pip takes it: the name yolort on PyPI is another project's."""
    import importlib.metadata  # here, since it takes a tenth of the time to a first result

    origins = (one.read_text("direct_url.json") for one in importlib.metadata.distributions(name="yolort"))
    origin = json.loads(next(filter(None, origins), "{}"))
    if "vcs_info" in origin:
        revision = origin["vcs_info"].get("requested_revision")
        return f"git+{origin['url']}" + (f"@{revision}" if revision else "")
    if "dir_info" in origin:
        return unquote(urlparse(origin["url"]).path)
    if origin.get("url", "").endswith(".tar.gz"):
        return origin["url"]
    return "PATH_OF_THE_YOLORT_CHECKOUT"


def install_command(extra: str) -> str:
    """The command that adds an extra to this install, and nothing more."""
    source = install_source()
    requirement = f"yolort[{extra}] @ {source}" if "://" in source else f"{source}[{extra}]"
    command = f"pip install {shlex.quote(requirement)}"
    return command if extra == "full" else f"YOLORT_INSTALL=serve {command}"


@contextlib.contextmanager
def explaining_missing_packages(feature: str) -> Iterator[None]:
    """Turn a failed import of one of `EXTRAS` into an error that says what `feature` needs and how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := (error.name or "").partition(".")[0]) not in EXTRAS:
            raise
        raise MissingPackageError(
            f"{feature} needs the module {module}, which is not installed. Run: {install_command(EXTRAS[module])}"
        ) from None
