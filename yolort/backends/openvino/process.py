"""OpenVINO in a process of its own, for a fork in which it can no longer run.

The two processes share the input and the heads in one block of memory, and take turns through a pipe.
"""

import contextlib
import json
import math
import mmap
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolort.backends.openvino import network as openvino
from yolort.common.errors import YolortError
from yolort.core.interfaces import BoundNetwork, HostNetwork
from yolort.core.plan import Plan, read_plan

_START = "import sys; sys.path[:] = sys.argv[1:]; from {} import serve; serve()"


def _allocator(memory: mmap.mmap) -> Callable[[tuple[int, ...]], np.ndarray]:
    """Float32 arrays, one after another from the start of `memory`."""
    used = 0

    def allocate(shape: tuple[int, ...]) -> np.ndarray:
        nonlocal used
        array = np.frombuffer(memory, np.float32, math.prod(shape), used).reshape(shape)
        used += array.nbytes
        return array

    return allocate


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError):
        process.communicate()


class _Worker:
    def __init__(self, plan: Plan, memory: int) -> None:
        self._path, command = plan.path, [sys.executable, "-c", _START.format(__name__), *sys.path]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[memory])
        weakref.finalize(self, _stop, self._process)

    def ask(self, message: object = None) -> dict[str, str]:
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
        try:
            answer = self._process.stdout.readline()
        except BaseException:  # such as Ctrl-C: the answer, read later, would be taken for the next frame's
            self._process.kill()
            self._process.stdout.read()
            raise
        if not answer:
            raise YolortError(
                f"{self._path}: the process that runs OpenVINO for this fork has ended. Make a new Detector."
            )
        return json.loads(answer)


def open_network(plan: Plan, threads: int) -> HostNetwork:
    width, height = plan.info.spec.size
    shapes = [(1, 3, height, width), *((1, *shape) for shape in plan.info.head_shapes)]
    with tempfile.TemporaryFile() as buffers, tempfile.NamedTemporaryFile() as copy:
        copy.writelines(plan.file_parts())
        copy.flush()
        buffers.truncate(4 * sum(map(math.prod, shapes)))
        image, *heads = map(_allocator(mmap.mmap(buffers.fileno(), 0)), shapes)
        worker = _Worker(plan, buffers.fileno())
        answer = worker.ask([str(plan.path), copy.name, threads, buffers.fileno()])
    if "error" in answer:
        raise YolortError(answer["error"])
    return HostNetwork(
        "OpenVINO", answer["precision"], [openvino.at_one_size(BoundNetwork(image, [*heads], worker.ask))]
    )


def serve() -> None:
    """The other process. It ends when its standard input does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    path, copy, threads, descriptor = json.loads(input())
    try:
        plan = replace(read_plan(copy), path=Path(path))
        network = openvino.open_network(plan, threads, _allocator(mmap.mmap(descriptor, 0)))
    except YolortError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return
    bound = network.lanes[0](plan.info.spec.size)
    del plan
    print(json.dumps({"precision": network.precision}), flush=True)
    for _ in sys.stdin:
        bound.run()
        print("{}", flush=True)
