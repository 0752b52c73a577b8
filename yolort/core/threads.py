"""How many of this machine's cores the process may use, and sharing work among them."""

import itertools
import math
import numbers
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from yolort.common.errors import YolortError

T = TypeVar("T")
U = TypeVar("U")
_MOST_THREADS = 1024


def allowed_cores() -> set[int]:
    """The numbers of the cores that this process may run on. Only Linux has an affinity."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The cores that this process may keep busy: its affinity, within its container's CPU quota."""
    cores = len(allowed_cores())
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
        # A kernel may print "cpuacct,cpu" for the folder "cpu,cpuacct".
        mounts = {controllers, ",".join(sorted(controllers.split(",")))}
        for mount, level in itertools.product(mounts, [Path(group), *Path(group).parents]):
            folder = root / "sys/fs/cgroup" / mount / str(level).lstrip("/")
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


def map_ahead(function: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """`map` on several threads. Unlike an executor's own, it keeps only one result a thread waiting."""
    waiting: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads, "yolort-read") as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
