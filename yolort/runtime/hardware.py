"""What this machine has. Nothing here imports torch unless there is an NVIDIA driver."""

import ctypes
import importlib.util
import math
import numbers
import os
import re
from pathlib import Path
from typing import NamedTuple, TypeAlias

from yolort import _C
from yolort.errors import YolortError

DeviceName: TypeAlias = str | int | None

_MOST_THREADS = 1024


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability[0]}{self.capability[1]})"


def usable_cores() -> int:
    """The cores that this process may keep busy: its affinity, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0))
    return max(1, math.floor(min([cores, *_cpu_quotas(Path("/"))])))


def _cpu_quotas(root: Path) -> list[float]:
    """In cores, of this process's control group and those above it, in cgroup v2 and v1."""

    def words(path: Path) -> list[str]:
        return path.read_text().split() if os.access(path, os.R_OK) else []

    quotas = []
    for line in words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        for level in Path(group), *Path(group).parents:
            folder = root / "sys/fs/cgroup" / controllers / str(level).lstrip("/")
            limit = words(folder / "cpu.max") + words(folder / "cpu.cfs_quota_us") + words(folder / "cpu.cfs_period_us")
            if len(limit) == 2 and limit[0].isdecimal():  # "max" and -1 mean no quota
                quotas.append(int(limit[0]) / int(limit[1]))
    return quotas


def thread_count(threads: int | None) -> int:
    """The number of threads that a user asked for, checked; by default one for each usable core."""
    if threads is None:
        return usable_cores()
    if not isinstance(threads, numbers.Integral) or not 1 <= int(threads) <= _MOST_THREADS:
        raise YolortError(f"threads is {threads!r}. Use a whole number from 1 to {_MOST_THREADS}.")
    return int(threads)


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver runs, if there is a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return divmod(version.value // 10, 100) if version.value else None


def why_no_gpu() -> str | None:
    """None where yolort can use a GPU."""
    if not (driver := driver_cuda_version()):
        return "there is no NVIDIA driver"
    if not _C.CUDA_VERSION:
        return "this build of yolort has no CUDA kernels (`yolort doctor` says how to get them)"
    if driver[0] < int(_C.CUDA_VERSION.partition(".")[0]):
        return f"the driver runs CUDA {driver[0]}, but yolort was built with CUDA {_C.CUDA_VERSION}"
    import torch

    if not torch.cuda.is_available():
        return "torch sees no GPU" if torch.version.cuda else "this torch was built without CUDA"
    return None


def gpu(index: int = 0) -> Gpu:
    import torch

    if index >= torch.cuda.device_count():
        raise YolortError(f"there is no cuda:{index}. Choose one of the {torch.cuda.device_count()} from cuda:0 up.")
    return Gpu(torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index))


def gpu_index(device: DeviceName) -> int | None:
    """The index that "cuda", "cuda:N" or N names (0 for no choice), or None for "cpu"."""
    match = re.fullmatch(r"(cpu)|cuda|(?:cuda:)?(\d+)", "cuda" if device is None else str(device).lower())
    if not match:
        raise YolortError(f"the device {device!r} is not known. Use cpu, cuda or cuda:N.")
    return None if match[1] else int(match[2] or 0)


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
