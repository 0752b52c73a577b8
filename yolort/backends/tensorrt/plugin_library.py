"""Whether the plugin library was built, and for which TensorRT."""

import ctypes
from pathlib import Path

from yolort import _C
from yolort.common.errors import YolortError

LIBRARY = Path(_C.__file__).with_name("libyolort_plugins.so")


def plugin_library() -> Path:
    """The path of the library that holds yolort's TensorRT plugins, for `trtexec`, Triton or a program of your own."""
    if not LIBRARY.is_file():
        raise YolortError(f"{LIBRARY}: was not built. `yolort doctor` says how to build it.")
    return LIBRARY


def plugins_major() -> int | None:
    """The major version of the TensorRT whose headers the library was built with, if it was built."""
    return ctypes.CDLL(str(LIBRARY)).yolort_tensorrt_major() if LIBRARY.is_file() else None


def why_no_plugins(tensorrt_version: str) -> str | None:
    if (major := plugins_major()) is None:
        return "the plugin library was not built (`yolort doctor` says how)"
    if str(major) != tensorrt_version.partition(".")[0]:
        return f"the plugin library was built for TensorRT {major} (`yolort doctor` says how to build it again)"
    return None
