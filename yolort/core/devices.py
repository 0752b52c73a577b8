"""The one choice between the CPU and a GPU, for every command. Without an NVIDIA driver, torch is not imported."""

import os
import re
import sys
from typing import NamedTuple, TypeAlias

from yolort import _C
from yolort.common.errors import YolortError
from yolort.core import driver
from yolort.core.driver import Gpu
from yolort.core.installation import is_installed, reinstall_command, why_no_kernels

DeviceName: TypeAlias = str | int | None

OLDEST_CAPABILITY = 7, 5
OLDEST_CUDA = 12
_WHEELS_CUDA = 13  # NVIDIA publishes nvcc as a wheel from this version on
_BLACKWELL = 10, 0
_gpu_process: int | None = None  # the process that first used CUDA, whose forks cannot
_obstacle_to_all: "Obstacle | None" = None  # what that process found, if it could use no GPU


class Obstacle(NamedTuple):
    """Why something cannot be used on this machine, and what would change that."""

    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.reason} (to mend that: {self.remedy})"


class Device(NamedTuple):
    gpu: Gpu | None  # None is the CPU
    obstacle: Obstacle | None = None  # why it is the CPU, where that was not asked for

    def __str__(self) -> str:
        return f"cuda:{self.gpu.number}" if self.gpu else "cpu"


def parse_device(device: DeviceName) -> str | int | None:
    """A GPU's number, "cuda" for any GPU, "cpu", or None for no choice."""
    if device is None:
        return None
    if not (match := re.fullmatch(r"(cpu|cuda)|(?:cuda:)?(\d{1,4})", str(device).strip().lower())):
        raise YolortError(f"the device {device!r} is not known. Use cpu, cuda or cuda:N.")
    return match[1] or int(match[2])


def choose_device(device: DeviceName = None, rank: int = 0) -> Device:
    """The device that was named, or else the first GPU that works, or else the CPU.

    Args:
        rank: under torchrun, the process's number on this machine. Each takes its own GPU.
    """
    if (wanted := parse_device(device)) == "cpu":
        return Device(None)
    gpus, obstacle = usable_gpus(wanted)
    if obstacle and wanted is not None:
        raise YolortError(f"the device {device} was asked for, but {obstacle}. Or use --device cpu.")
    if obstacle:
        return Device(None, obstacle)
    if isinstance(wanted, int):
        return Device(gpus[0])
    if rank >= len(gpus):
        raise YolortError(f"process {rank} needs a GPU of its own, and there are {len(gpus)}. Start fewer processes.")
    return Device(gpus[rank])


def usable_gpus(device: DeviceName = None) -> tuple[list[Gpu], Obstacle | None]:
    """The GPUs that yolort can run on, of those that `device` names; or none, and the first thing in the way."""
    global _obstacle_to_all
    if not (version := driver.cuda_version()):
        return [], Obstacle("there is no NVIDIA driver", "install NVIDIA's driver, if this machine has an NVIDIA GPU")
    if _gpu_process not in (None, os.getpid()) and _obstacle_to_all:  # a fork of a process that fell back to the CPU
        return [], _obstacle_to_all
    _refuse_forked_cuda()
    gpus, obstacle = _usable_of(driver.gpus(), device, version)
    if not isinstance(parse_device(device), int):
        _obstacle_to_all = obstacle
    return gpus, obstacle


def _usable_of(gpus: list[Gpu], device: DeviceName, version: tuple[int, int]) -> tuple[list[Gpu], Obstacle | None]:
    if not gpus:
        return [], Obstacle("the NVIDIA driver sees no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if isinstance(number := parse_device(device), int):
        if number >= len(gpus):
            return [], Obstacle(f"there is no cuda:{number}", f"choose from cuda:0 to cuda:{len(gpus) - 1}")
        gpus = [gpus[number]]
    recent = [gpu for gpu in gpus if gpu.capability >= OLDEST_CAPABILITY]
    if not recent:
        return [], Obstacle(f"{gpus[0]} is older than yolort supports", "use a GPU of sm_75 (Turing) or later")
    if version[0] < OLDEST_CUDA:
        return [], Obstacle(f"the driver runs CUDA {version[0]}, and yolort needs {OLDEST_CUDA}", "update the driver")
    obstacles = [obstacle for obstacle in (kernels_obstacle(), _torch_obstacle(version, recent)) if obstacle]
    if obstacles:
        reasons, remedies = zip(*obstacles, strict=True)
        return [], Obstacle(", and ".join(reasons), "; then ".join(remedies))
    return recent, None


def why_no_gpu() -> Obstacle | None:
    """None where yolort can use a GPU."""
    return usable_gpus()[1]


def _refuse_forked_cuda() -> None:
    """Note that this process uses CUDA, or refuse if it is a fork of one that did."""
    global _gpu_process
    torch = sys.modules.get("torch")
    if _gpu_process not in (None, os.getpid()) or (torch and torch.cuda._is_in_bad_fork()):
        raise YolortError(
            "this process was forked from one that had used CUDA, and CUDA does not survive a fork. "
            'Start the workers with multiprocessing.get_context("spawn").'
        )
    _gpu_process = os.getpid()


def kernels_obstacle() -> Obstacle | None:
    """Whether this build has CUDA kernels that the driver, if there is one, can run."""
    runs = (driver.cuda_version() or (_WHEELS_CUDA, 0))[0]
    if _C.CUDA_VERSION and int(_C.CUDA_VERSION.partition(".")[0]) <= runs:
        return None
    if _C.CUDA_VERSION:
        reason, first = f"the driver runs CUDA {runs}, but yolort was built with CUDA {_C.CUDA_VERSION}", ""
    else:
        cause, first = why_no_kernels()
        reason = f"yolort was installed without its CUDA kernels, because {cause}"
    if runs >= _WHEELS_CUDA:
        install = f"YOLORT_CUDA=wheels {reinstall_command()}"
    else:
        first = first or "install CUDA 12's nvcc, as with `conda install -c conda-forge cuda-nvcc=12`"
        install = reinstall_command()
    return Obstacle(reason, f"{first}, then run: {install}" if first else install)


def _torch_obstacle(version: tuple[int, int], gpus: list[Gpu]) -> Obstacle | None:
    remedy = "pip install --force-reinstall torch torchvision"
    if version[0] == 12:
        build = "cu128" if any(gpu.capability >= _BLACKWELL for gpu in gpus) else "cu126"
        remedy += f" --index-url https://download.pytorch.org/whl/{build}"
    if not is_installed("torch"):
        return Obstacle("torch is not installed", remedy)
    import torch

    if not torch.version.cuda:
        return Obstacle("this torch was built without CUDA", remedy)
    if int(torch.version.cuda.partition(".")[0]) > version[0]:
        return Obstacle(f"the driver runs CUDA {version[0]}, but torch was built for {torch.version.cuda}", remedy)
    return None if torch.cuda.is_available() else Obstacle("torch sees no GPU", remedy)
