"""OpenVINO in a process of its own, for a fork in which it can no longer run.

The two processes share the input, the heads and the plan in one block of memory, and take turns through a pipe.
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
from pathlib import Path

import numpy as np

from yolort.backends.openvino import network as openvino
from yolort.common.errors import YolortError
from yolort.core.interfaces import HostNetwork, HostStep
from yolort.core.plan import Plan, PlanInfo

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
    info, (width, height) = plan.info, plan.info.spec.size
    shapes = [(1, 3, height, width), *((1, *shape) for shape in info.head_shapes)]
    start = 4 * sum(map(math.prod, shapes))
    with tempfile.TemporaryFile() as file:
        file.seek(start)
        file.write(plan.payload)
        file.flush()
        image, *heads = map(_allocator(mmap.mmap(file.fileno(), start)), shapes)
        worker = _Worker(plan, file.fileno())
        answer = worker.ask([str(plan.path), info.to_json(), threads, file.fileno(), start])
        file.truncate(start)
    if "error" in answer:
        raise YolortError(answer["error"])
    return HostNetwork("OpenVINO", answer["precision"], [HostStep(image, heads, worker.ask)])


def serve() -> None:
    """The other process. It ends when its standard input does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    path, info, threads, descriptor, start = json.loads(input())
    memory = mmap.mmap(descriptor, 0)
    plan = Plan(Path(path), PlanInfo.from_json(info), memory[start:])
    try:
        network = openvino.open_network(plan, threads, _allocator(memory))
    except YolortError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return
    del plan
    print(json.dumps({"precision": network.precision}), flush=True)
    for _ in sys.stdin:
        network.steps[0].run()
        print("{}", flush=True)
