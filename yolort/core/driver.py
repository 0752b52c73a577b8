"""What yolort asks of the NVIDIA driver itself, with neither torch nor the CUDA kernels."""

import ctypes
import functools
from typing import Any, NamedTuple

from yolort.common.errors import YolortError

# From cuda.h.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_STREAM_NON_BLOCKING = 1


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    number: int = 0  # the N of cuda:N

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability[0]}{self.capability[1]})"


@functools.cache
def _library() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise YolortError(f"the NVIDIA driver's {function} failed with status {status}. Check that nvidia-smi works.")


def _integer(function: str, *arguments: Any) -> int:
    _call(function, ctypes.pointer(result := ctypes.c_int()), *arguments)
    return result.value


def cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, if there is a driver."""
    version = ctypes.c_int()
    if _library():
        _library().cuDriverGetVersion(ctypes.pointer(version))
    return divmod(version.value // 10, 100) if version.value else None


def gpus() -> list[Gpu]:
    """The GPUs that this process can see, in torch's order."""
    if not _library() or _library().cuInit(0):
        return []
    found = []
    for number in range(_integer("cuDeviceGetCount")):
        device, name = _integer("cuDeviceGet", number), ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), device)
        major, minor = (_integer("cuDeviceGetAttribute", key, device) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
        found.append(Gpu(name.value.decode(errors="replace"), (major, minor), number))
    return found


def new_stream(number: int) -> int:
    """The handle of a stream in a GPU's primary context that nobody else holds. It lasts as long as the process."""
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), _integer("cuDeviceGet", number))
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuStreamCreate", ctypes.pointer(stream), _STREAM_NON_BLOCKING)
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.pointer(context))
    return stream.value or 0
