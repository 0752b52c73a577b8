"""Builds tests/native, and runs ops on the emulated CUDA kernels."""

import contextlib
import functools
import importlib.util
import math
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from filelock import FileLock

from yolort.ops.device import KernelDevice

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / f"tests-{sys.implementation.cache_tag}"
GUARD, POISON = 256, 0x7B


def cmake(*arguments):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [shutil.which("cmake", path=path), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr


@functools.cache
def built(target):
    """The build folder, once it holds `target`."""
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        cmake("-S", ROOT / "tests/native", "-B", BUILD, "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}")
        cmake("--build", BUILD, "--target", target)
    return BUILD


@functools.cache
def emulated_module():
    spec = importlib.util.spec_from_file_location("_emulated", next(built("_emulated").glob("_emulated*.so")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Guarded(KernelDevice):
    """Hands out poisoned buffers between guard zones, and checks the zones after every kernel."""

    def __init__(self, device="cpu"):
        super().__init__(device)
        self.buffers = []

    def empty(self, shape, dtype=torch.float32, channels_last=False):
        size = math.prod(shape) * dtype.itemsize
        buffer = torch.full((GUARD + size + GUARD,), POISON, dtype=torch.uint8, device=self.torch_device)
        self.buffers.append(buffer)
        inside = buffer[GUARD : GUARD + size].view(dtype)
        if channels_last:
            return inside.view(shape[0], shape[2], shape[3], shape[1]).permute(0, 3, 1, 2)
        return inside.view(tuple(shape))

    def open_kernels(self):
        return super().kernels()

    @contextlib.contextmanager
    def kernels(self):
        with self.open_kernels() as kernels:
            yield kernels
        for buffer in self.buffers:
            assert (buffer[:GUARD] == POISON).all(), "a kernel wrote before its buffer"
            assert (buffer[-GUARD:] == POISON).all(), "a kernel wrote past its buffer"


class Emulated(Guarded):
    """The real .cu files on host memory. `skip` names a barrier to leave out, as (file name, line)."""

    def __init__(self, seed=0, skip=("", 0)):
        super().__init__()
        emulated_module().configure(seed, *skip)

    def open_kernels(self):
        return contextlib.nullcontext(emulated_module().Cuda(0))
